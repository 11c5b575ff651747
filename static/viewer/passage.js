const passages = new WeakMap();
const FARTHEST_HIDDEN_RUN = 60;

const readRow = ([label, probability, sampled = ""]) => ({ label, probability, sampled });

/** One coloured text and its records, which are parsed when first needed. */
export class Passage {
  #records;

  static of(element) {
    const root = element.closest(".passage");
    if (!passages.has(root)) passages.set(root, new Passage(root));
    return passages.get(root);
  }

  constructor(root) {
    this.root = root;
    this.key = root.dataset.key ?? "";
    this.body = root.querySelector(".body");
  }

  get records() {
    return (this.#records ??= JSON.parse(this.root.dataset.records));
  }

  /** Reads a record that viz/render/spans.py wrote. */
  token(index) {
    const [rows, place, rank, perplexity, bits, details] = this.records[index];
    const top = rows.map(readRow);
    const torn = Number(perplexity.replace(/[^\d.e+]/g, "") || NaN);
    const chosen = Array.isArray(place) ? readRow(place) : top[place];
    const listed = top.includes(chosen) ? top : [...top, chosen];
    return { top, chosen, listed, rank, perplexity, torn, bits, ...details };
  }

  /** In a comparison: the passages of A and B. */
  get sides() {
    return [...this.root.closest(".sides").querySelectorAll(".passage")].map(Passage.of);
  }

  /** The indices of all the pieces of the character that this token is part of. */
  pieces(index) {
    for (let last = index; last < Math.min(index + 16, this.records.length); last++) {
      const { pieces = 1 } = this.token(last);
      if (pieces > 1 && last - pieces < index) return Array.from({ length: pieces }, (_, n) => last - pieces + 1 + n);
    }
    return [index];
  }

  /** Markdown hides some tokens; a hidden one stands at its nearest visible neighbour. */
  element(index) {
    for (let distance = 0; distance < FARTHEST_HIDDEN_RUN; distance++) {
      const at = (near) => this.body.querySelector(`[data-i="${near}"]`);
      const element = at(index + distance) ?? at(index - distance);
      if (element) return element;
    }
    return this.body;
  }

  leastSureFirst() {
    const bits = this.records.map((_, index) => this.token(index).bits);
    return [...bits.keys()].filter((index) => bits[index] !== null).sort((a, b) => bits[b] - bits[a]);
  }

  /** Applies an update that viz/render/body.py wrote. */
  append({ records, closed, tail }) {
    for (const record of records) this.records.push(record);
    if (!this.tail) {
      this.tail = this.body.appendChild(document.createElement("div"));
      this.tail.className = "raw tail";
    }
    if (closed) {
      this.tail.insertAdjacentHTML("beforebegin", closed);
      this.tail.replaceChildren();
    }
    this.tail.insertAdjacentHTML("beforeend", tail);
  }
}
