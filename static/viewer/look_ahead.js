const REST_MS = 220;

/** Asks where the rows of the open dropdown lead, once the pointer or the cursor has rested on its token. */
export class LookAhead {
  #known = new WeakMap(); // for each passage: the continuations, by token
  #wanted = null; // { passage, index, cancel }
  #resting;

  constructor(viewer) {
    this.viewer = viewer;
  }

  #continuations({ root }) {
    const summary = root.querySelector(".summary") ?? root; // a passage that is revised gets a new one
    if (!this.#known.has(summary)) {
      const saved = JSON.parse(root.querySelector(".findings")?.dataset.ahead ?? "[]");
      this.#known.set(summary, new Map(saved.map((finding) => [finding.start, finding.continuations])));
    }
    return this.#known.get(summary);
  }

  /** What the dropdown can show at once: the continuations, none yet ([]), or null if there won't be any. */
  open(passage, index) {
    const { actions } = this.viewer;
    const known = this.#continuations(passage).get(index);
    if (this.#wanted?.passage === passage && this.#wanted.index === index) return known ?? [];
    this.close();
    if (actions.looksAhead && !actions.looksAhead()) return null;
    if (known) return known;
    if (!this.viewer.why.canAsk(passage) || !passage.token(index).top.length) return null;
    const wanted = (this.#wanted = { passage, index });
    const receive = ({ finding, isDone }) => {
      if (isDone) wanted.cancel = null;
      if (finding && isDone) this.#continuations(passage).set(index, finding.continuations);
      if (finding && this.#wanted === wanted) this.viewer.dropdown.showAhead(finding.continuations);
    };
    this.#resting = setTimeout(() => (wanted.cancel = actions.ask("look_ahead", { key: passage.key, start: index }, receive)), REST_MS);
    return [];
  }

  close() {
    clearTimeout(this.#resting);
    this.#wanted?.cancel?.();
    this.#wanted = null;
  }
}
