import { fragment, make } from "./dom.js";

/**
 * The shapes that viz/render/spans.py, elements.py and body.py declare.
 * @typedef {[label: string, logprob: ?number, sampledOrCutBy?: number | string]} Row
 * @typedef {{forced?: boolean, isLowerBound?: boolean, pieces?: number, remark?: string,
 *   versus?: [other: number, bits: number, kl: ?number]}} Details
 * @typedef {[top: Row[], chosen: Row | number, rank: ?number, perplexity: ?number, details: Details]} TokenRecord
 * @typedef {{path: number[], drop: number, html: string}} Edit
 * @typedef {{records: TokenRecord[], clear: boolean, edits: Edit[]}} Update
 * @typedef {{keep: number, records: TokenRecord[], html: string}} Revision
 */

const passages = new WeakMap();

/** @param {Row} row */
function readRow([label, logprob, sampler = null]) {
  const isCut = typeof sampler === "string";
  return { label, logprob, sampled: isCut ? 0 : sampler, cutBy: isCut ? sampler : null };
}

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

  /** @returns {TokenRecord[]} */
  get records() {
    return (this.#records ??= JSON.parse(this.root.dataset.records));
  }

  token(index) {
    const [rows, place, rank, perplexity, details] = this.records[index];
    const top = rows.map(readRow);
    const chosen = Array.isArray(place) ? readRow(place) : top[place];
    const listed = top.includes(chosen) ? top : [...top, chosen];
    const bits = chosen.logprob === null ? null : Math.abs(chosen.logprob) / Math.LN2;
    return { top, chosen, listed, rank, perplexity, bits, ...details };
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

  /** A token has several elements where Markdown styles its parts differently. */
  elements(index) {
    return [...this.body.querySelectorAll(`[data-i="${index}"]`)];
  }

  element(index) {
    const elements = this.elements(index);
    return elements.find((element) => element.textContent.trim()) ?? elements[0] ?? this.body;
  }

  /** Around the tokens from `start` up to `end`. */
  range(start, end) {
    const range = new Range();
    range.setStartBefore(this.elements(start)[0] ?? this.body);
    range.setEndAfter(this.elements(end - 1).at(-1) ?? this.body);
    return range;
  }

  leastSureFirst() {
    const bits = this.records.map((_, index) => this.token(index).bits);
    return [...bits.keys()].filter((index) => bits[index] !== null).sort((a, b) => bits[b] - bits[a]);
  }

  /** @param {Update} update */
  append({ records, clear, edits }) {
    for (const record of records) this.records.push(record);
    if (clear) this.body.replaceChildren();
    for (const { path, drop, html } of edits) {
      const parent = path.reduce(childFromEnd, this.body);
      for (let count = 0; count < drop; count++) parent.lastElementChild.remove();
      parent.insertAdjacentHTML("beforeend", html);
    }
  }

  /**
   * @param {Revision} revision
   * @param {string} bodiless The new passage's HTML, for all that stands under the text.
   */
  revise({ keep, records, html }, bodiless) {
    const isDropped = (token) => token && Number(token.dataset.i) >= keep;
    while (isDropped(this.body.lastElementChild?.firstElementChild)) this.body.lastElementChild.remove();
    const part = this.body.lastElementChild ?? this.body.appendChild(make("div", { class: "part raw", dir: "auto" }));
    while (isDropped(part.lastElementChild)) part.lastElementChild.remove();
    part.insertAdjacentHTML("beforeend", html);
    this.#records = this.records.slice(0, keep).concat(records);

    while (this.body.nextSibling) this.body.nextSibling.remove();
    this.root.append(...fragment(bodiless).querySelectorAll(".passage > .body ~ *"));
    this.plot = this.cursor = this.unsurePlace = null;
  }
}

function childFromEnd(parent, place) {
  let child = parent.lastElementChild;
  for (let count = 0; count < place; count++) child = child.previousElementSibling;
  return child;
}
