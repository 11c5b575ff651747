import { clamp, closest, delegate, listenWhileConnected, make, selectionIn } from "./dom.js";
import { Passage } from "./passage.js";

export const QUESTIONS = { fillings: "What else?", attribution: "Why this?" };
const QUESTION_KEYS = { e: "fillings", w: "attribution" };
const STEADY_MS = 120;
const GAP = 6;

export function questionButtons() {
  return Object.entries(QUESTION_KEYS).map(([key, kind]) =>
    make("button", { type: "button", "data-ask": kind, "aria-keyshortcuts": key, title: `Key: ${key.toUpperCase()}` }, QUESTIONS[kind]),
  );
}

/**
 * Offers the two questions beside selected tokens, and calls `ask(kind, place)`.
 * A place is { passage, start, end, isWord }; with `isWord`, it stands for the whole word that its token is in.
 */
export class Selecting {
  #offer = make("div", { class: "offer", role: "toolbar", "aria-label": "About the selection", popover: "manual" }, ...questionButtons());
  #place = null;
  #anchor = null; // the token where a selection by keyboard began
  #steadying;
  #isDragging = false;

  constructor(viewer, ask) {
    const { root } = (this.viewer = viewer);
    this.ask = ask;
    const later = () => {
      clearTimeout(this.#steadying);
      this.#steadying = setTimeout(() => this.#update(), STEADY_MS);
    };
    listenWhileConnected(root, document, "selectionchange", later);
    root.addEventListener("pointerdown", (event) => (this.#isDragging = event.pointerType === "mouse" && !this.#offer.contains(event.target)));
    listenWhileConnected(root, document, "pointerup", () => {
      this.#isDragging = false;
      later();
    });
    this.#offer.addEventListener("mousedown", (event) => event.preventDefault()); // which would clear the selection
    delegate(this.#offer, "click", "[data-ask]", ({ dataset }) => this.#choose(dataset.ask, this.#place));
    delegate(viewer.dropdown.element, "click", "[data-ask]", ({ dataset }) => this.#choose(dataset.ask, this.#word()));
    root.addEventListener("keydown", (event) => this.#onKey(event), true);
  }

  get isOffering() {
    return Boolean(this.#place);
  }

  #word() {
    const { passage, index } = this.viewer.current ?? {};
    return passage && this.viewer.why.canAsk(passage) ? { passage, start: index, end: index + 1, isWord: true } : null;
  }

  #choose(kind, place) {
    if (!place) return;
    this.clear();
    this.viewer.close();
    this.ask(kind, place);
  }

  clear() {
    if (this.#place) selectionIn(this.viewer.root).removeAllRanges();
    this.#anchor = null;
    this.#update();
  }

  #update() {
    const place = this.viewer.actions.ask && !this.#isDragging ? selectedTokens(this.viewer.root) : null;
    this.#place = place && this.viewer.why.canAsk(place.passage) ? place : null;
    if (!this.#place) return this.#offer.remove();
    this.viewer.close();
    this.viewer.root.append(this.#offer);
    this.#offer.togglePopover(true);
    this.follow();
  }

  /** Below the selection's end: a phone puts its own menu above, and its handles just under the text. */
  follow() {
    if (!this.#place) return;
    const last = [...this.#place.range.getClientRects()].findLast(({ width }) => width);
    if (!last) return this.clear();
    const { width, height } = this.#offer.getBoundingClientRect();
    const below = last.bottom + (matchMedia("(pointer: coarse)").matches ? 4 * GAP : GAP);
    this.#offer.style.top = `${below + height < innerHeight ? below : last.top - height - GAP}px`;
    this.#offer.style.left = `${clamp(last.right - width / 2, GAP, document.documentElement.clientWidth - width - GAP)}px`;
  }

  #onKey(event) {
    if (!event.target.matches(".body") || event.ctrlKey || event.metaKey || event.altKey) return;
    const passage = Passage.of(event.target);
    if (!this.viewer.why.canAsk(passage)) return;
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    const kind = QUESTION_KEYS[event.key.toLowerCase()];
    const isExtending = step && event.shiftKey;
    if (isExtending) this.#extend(passage, step);
    else if (kind) this.#choose(kind, this.#place ?? this.#word());
    else if (/^(Arrow|Home|End)/.test(event.key)) this.clear();
    if (!isExtending && !kind) return;
    event.preventDefault();
    event.stopPropagation();
  }

  #extend(passage, step) {
    if (this.#anchor === null || this.#place?.passage !== passage) this.#anchor = passage.cursor ?? 0;
    passage.cursor = clamp((passage.cursor ?? 0) + step, 0, passage.records.length - 1);
    const range = passage.range(Math.min(this.#anchor, passage.cursor), Math.max(this.#anchor, passage.cursor) + 1);
    selectionIn(this.viewer.root).setBaseAndExtent(range.startContainer, range.startOffset, range.endContainer, range.endOffset);
    passage.element(passage.cursor).scrollIntoView({ block: "nearest" });
    this.#update();
  }
}

/** The tokens of one passage of which more than white space is selected. */
function selectedTokens(root) {
  const selection = selectionIn(root);
  if (selection.isCollapsed || !selection.rangeCount) return null;
  const range = selection.getRangeAt(0).cloneRange();
  const body = closest(range.startContainer, ".body");
  if (!body || !root.contains(body)) return null;
  if (!body.contains(range.endContainer)) range.setEnd(body, body.childNodes.length); // as after a triple click
  const only = closest(range.commonAncestorContainer, ".tok");
  const tokens = only ? [only] : [...range.cloneContents().querySelectorAll(".tok")].filter((token) => token.textContent.trim());
  if (!tokens.length) return null;
  const passage = Passage.of(body);
  return { passage, range, start: passage.pieces(Number(tokens[0].dataset.i))[0], end: Number(tokens.at(-1).dataset.i) + 1 };
}
