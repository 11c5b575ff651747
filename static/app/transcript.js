import { fragment } from "./feedback.js";

/** The turns on show, kept scrolled to the end unless the reader has moved away or is looking at a token. */
export class Transcript {
  #isFollowing = true;
  #lastScroll = 0;

  constructor(element, viewer) {
    this.element = element;
    this.viewer = viewer;
    this.scroller = element.parentElement;
    this.scroller.addEventListener("scroll", () => {
      const { scrollTop, scrollHeight, clientHeight } = this.scroller;
      if (scrollHeight - scrollTop - clientHeight < 30) this.#isFollowing = true;
      else if (scrollTop < this.#lastScroll) this.#isFollowing = false;
      this.#lastScroll = scrollTop;
    });
    new ResizeObserver(() => {
      if (this.#isFollowing && element.firstChild && !viewer.current) this.scroller.scrollTop = this.scroller.scrollHeight;
    }).observe(element);
  }

  follow(isFollowing = true) {
    this.#isFollowing = isFollowing;
  }

  /** The id of the last turn. */
  get leaf() {
    return this.element.lastElementChild?.dataset.id ?? null;
  }

  /** Returns false, and changes nothing, if that turn isn't on show. */
  replaceAfter(id, html) {
    const kept = id && [...this.element.children].findLast((turn) => turn.dataset.id === id);
    if (id && !kept) return false;
    const focused = this.element.contains(document.activeElement) && document.activeElement;
    while (this.element.lastChild && this.element.lastChild !== kept) this.element.lastChild.remove();
    this.element.append(fragment(html));
    this.element.classList.toggle("wide", Boolean(this.element.lastElementChild?.matches(".several")));
    this.#markDropped();
    this.viewer.refresh();
    if (focused && !focused.isConnected) this.#refocus(focused);
    return true;
  }

  /** Keeps a keyboard user's place when the control that they were on is replaced. */
  #refocus(old) {
    const { action } = old.dataset;
    const label = old.getAttribute("aria-label");
    const selector = action ? `[data-action="${action}"]${label ? `[aria-label="${label}"]` : ""}:enabled` : ".body";
    const twins = this.element.querySelectorAll(selector);
    this.viewer.focusQuietly(twins[twins.length - 1]);
  }

  #markDropped() {
    const turns = [...this.element.children];
    const dropped = Number(turns.findLast((turn) => "dropped" in turn.dataset)?.dataset.dropped ?? 0);
    turns.forEach((turn, place) => turn.classList.toggle("dropped", place < dropped));
  }
}
