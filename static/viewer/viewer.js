import { clamp, closest, delegate, listenWhileConnected, selectionIn } from "./dom.js";
import { Dropdown } from "./dropdown.js";
import { LookAhead } from "./look_ahead.js";
import { Passage } from "./passage.js";
import { Plot } from "./plot.js";
import { applyPalette, connectToolbar } from "./toolbar.js";
import { Why } from "./why.js";

const LINGER_MS = 180;
const DOUBLE_CLICK_MS = 220;

/**
 * Brings the passages under `root` to life: the toolbar, and the dropdown by mouse, touch and keyboard.
 * `root` has the class "tokenhue". The toolbar may lie outside it, in another element of that class, or be absent.
 * `actions` are canBranch(passage), branch(passage, index, { row }) and inspect(passage, index, options),
 * and for why.js and look_ahead.js, ask(question, data, receive) and looksAhead().
 */
export class Viewer {
  /** The token whose dropdown is open: { passage, index, anchor, line, marked, isHover }. */
  current = null;
  isEnabled = true;
  #leaving;
  #clicking;
  #lookAhead = new LookAhead(this);
  #isQuiet = false;
  #wasTouched = false;

  constructor(root, { toolbar = root.querySelector(".toolbar"), actions = {} } = {}) {
    this.root = root;
    this.actions = actions;
    this.toolbar = toolbar;
    this.dropdown = new Dropdown(root, () => this.close());
    root.dataset.scale ??= "probability";
    root.dataset.palette ??= "standard";
    if (toolbar) {
      connectToolbar(toolbar);
      listenWhileConnected(root, toolbar, "input", () => this.applyToolbar());
      this.applyToolbar();
    }
    this.#listenToPointer();
    this.#listenToKeys();
    this.#listenToSummaries();
    this.why = new Why(this);
    listenWhileConnected(root, document, "copy", (event) => copyAsWritten(root, event));
    root.addEventListener("scroll", () => this.refresh(), true); // which doesn't leave a shadow root
    listenWhileConnected(root, window, "scroll", () => this.refresh(), true);
    listenWhileConnected(root, window, "resize", () => this.refresh());
  }

  applyToolbar() {
    const { scale, dropdown } = this.toolbar.elements;
    this.root.dataset.scale = scale.value;
    applyPalette(this.toolbar, this.root);
    this.isEnabled = dropdown.checked;
    if (!this.isEnabled) this.close();
  }

  /**
   * `at` is the element to open at, if the pointer is on one; otherwise the token is scrolled into view.
   * `line` says which of its rectangles, if it wraps.
   */
  open(passage, index, { at = null, line = null, isHover = false } = {}) {
    this.#unmark();
    const anchor = at ?? passage.element(index);
    if (!at) {
      anchor.closest("details")?.setAttribute("open", "");
      anchor.scrollIntoView({ block: "nearest" });
    }
    const marked = passage.elements(index);
    this.current = { passage, index, anchor, line, marked, isHover };
    passage.cursor = index;
    passage.plot?.mark(index);
    for (const element of marked) element.classList.add("current");
    if (!this.isEnabled) return;
    passage.body.setAttribute("aria-describedby", this.dropdown.element.id);
    this.dropdown.element.setAttribute("aria-live", isHover ? "off" : "polite");
    this.dropdown.show(passage, index, rectangleOf(anchor, line), {
      canInspect: Boolean(this.actions.inspect && passage.key),
      canBranch: Boolean(this.actions.canBranch?.(passage)),
      canAsk: this.why.canAsk(passage),
      ahead: this.#lookAhead.open(passage, index),
      passThrough: isHover,
    });
  }

  close() {
    this.#unmark();
    this.current = null;
    this.dropdown.hide();
    this.#lookAhead.close();
  }

  #unmark() {
    clearTimeout(this.#leaving);
    for (const element of this.current?.marked ?? []) element.classList.remove("current");
    this.current?.passage.plot?.mark(null);
    this.current?.passage.body.removeAttribute("aria-describedby");
  }

  /** Follows the open token after scrolling, or after its element was replaced. */
  refresh() {
    this.why.refresh();
    if (!this.current) return;
    const { passage, index, anchor, line, isHover } = this.current;
    if (anchor.isConnected) {
      const { top, bottom } = anchor.getBoundingClientRect();
      return bottom < 0 || top > innerHeight ? this.close() : this.dropdown.place(rectangleOf(anchor, line));
    }
    const successor = passage.root.isConnected ? passage : this.passage(passage.key);
    if (successor?.records[index]) this.open(successor, index, { at: successor.element(index), isHover });
    else this.close();
  }

  /** Adds new tokens to the passages that are being written, by key. */
  append(updates) {
    for (const [key, update] of Object.entries(updates)) this.passage(key)?.append(update);
    this.refresh();
  }

  /** Focus that the page moves by itself doesn't open the dropdown. */
  focusQuietly(element) {
    this.#isQuiet = true;
    element?.focus({ preventScroll: true });
    this.#isQuiet = false;
  }

  passage(key) {
    const element = this.root.querySelector(`.passage[data-key="${CSS.escape(key)}"]`);
    return element && Passage.of(element);
  }

  #listenToPointer() {
    // Not pointerover: that also fires when text scrolls under a resting pointer, and would fight the keyboard.
    this.root.addEventListener("pointermove", (event) => {
      if (event.pointerType === "touch" || !this.isEnabled) return;
      const token = event.target.closest(".tok");
      if (token && !event.buttons && !this.why.selecting.isOffering) {
        clearTimeout(this.#leaving);
        if (token !== this.current?.anchor || lineAt(token, event) !== this.current.line) this.#openAt(token, event, true);
      } else if (this.dropdown.element.contains(event.target)) {
        clearTimeout(this.#leaving);
      } else if (event.target.matches(".plot canvas")) {
        const passage = Passage.of(event.target);
        const index = passage.plot.indexAt(event.clientX);
        passage.plot.mark(index);
        this.open(passage, index, { at: passage.plot.marker, isHover: true });
      } else {
        this.#leave();
      }
    });
    this.root.addEventListener("pointerleave", () => this.#leave());
    listenWhileConnected(this.root, document, "pointerdown", (event) => {
      clearTimeout(this.#clicking);
      this.#wasTouched = event.pointerType === "touch";
      if (!event.composedPath()[0].closest?.(".tok, .dropdown")) this.close();
    });
    delegate(this.root, "click", ".tok", (token, event) => {
      if (!this.isEnabled || !getSelection().isCollapsed) return;
      if (this.#wasTouched) {
        if (token !== this.current?.anchor) event.preventDefault(); // in a link, the second tap follows it
        this.#openAt(token, event, false);
      } else if (!token.closest("a")) {
        // A double click selects a word, and the inspector would move it from under the pointer.
        const inspect = () => this.actions.inspect?.(Passage.of(token), Number(token.dataset.i));
        this.#clicking = setTimeout(inspect, this.actions.ask ? DOUBLE_CLICK_MS : 0);
      }
    });
    delegate(this.dropdown.element, "click", "[data-row]", (row) => this.#branch(Number(row.dataset.row)));
    delegate(this.dropdown.element, "click", "[data-inspect]", () => this.#inspect(this.current.passage, this.current.index));
    delegate(this.dropdown.element, "click", "[data-piece]", (button) => {
      this.open(this.current.passage, Number(button.dataset.piece), { at: this.current.anchor });
    });
  }

  #openAt(token, event, isHover) {
    this.open(Passage.of(token), Number(token.dataset.i), { at: token, line: lineAt(token, event), isHover });
  }

  #leave() {
    if (!this.current?.isHover) return;
    clearTimeout(this.#leaving);
    this.#leaving = setTimeout(() => this.close(), LINGER_MS);
  }

  #branch(row) {
    const { passage, index } = this.current;
    if (!passage.token(index).listed[row] || !this.actions.canBranch?.(passage)) return;
    this.close();
    this.actions.branch(passage, index, { row });
  }

  #inspect(passage, index, options) {
    this.close();
    this.actions.inspect?.(passage, index, options);
  }

  #listenToKeys() {
    listenWhileConnected(this.root, document, "keydown", (event) => {
      if (event.key !== "Escape" || !this.current) return;
      event.preventDefault();
      this.close();
    });
    delegate(this.root, "focusin", ".body:focus-visible", (body) => {
      if (!this.isEnabled || this.#isQuiet) return;
      const passage = Passage.of(body);
      if (passage.records.length) this.open(passage, passage.cursor ?? 0);
    });
    delegate(this.root, "focusout", ".body", (_, event) => {
      if (event.relatedTarget && !this.dropdown.element.contains(event.relatedTarget)) this.close();
    });
    delegate(this.root, "keydown", ".body", (body, event) => {
      if (event.target !== body || event.ctrlKey || event.metaKey || event.altKey || !this.isEnabled) return;
      const passage = Passage.of(body);
      const target = this.#moved(passage, event.key);
      if (target !== undefined && passage.records.length) this.open(passage, clamp(target, 0, passage.records.length - 1));
      else if (event.key === "Enter" && passage.records.length) this.#inspect(passage, passage.cursor ?? 0, { focus: true });
      else if (this.current && /^[1-9]$/.test(event.key)) this.#branch(event.key - 1);
      else return;
      event.preventDefault();
    });
  }

  #moved(passage, key) {
    const index = passage.cursor ?? -1;
    if (key === "ArrowUp" || key === "ArrowDown") return onNextLine(passage, Math.max(index, 0), key === "ArrowUp" ? -1 : 1);
    return { ArrowLeft: index - 1, ArrowRight: index + 1, Home: 0, End: Infinity }[key];
  }

  #listenToSummaries() {
    delegate(this.root, "click", "[data-unsure]", (button) => {
      const passage = Passage.of(button);
      const order = passage.leastSureFirst();
      passage.unsurePlace = clamp((passage.unsurePlace ?? -1) + Number(button.dataset.unsure), 0, order.length - 1);
      if (order.length) this.open(passage, order[passage.unsurePlace]);
    });
    delegate(this.root, "click", "[data-goto]", (button) => {
      const place = button.closest(".passage") ?? button.closest(".comparison").querySelector(".passage");
      this.open(Passage.of(place), Number(button.dataset.goto));
    });
    delegate(this.root, "click", ".plot canvas", (canvas, event) => {
      const passage = Passage.of(canvas);
      this.open(passage, passage.plot.indexAt(event.clientX));
    });
    delegate(this.root, "click", "[data-statistics]", (button) => {
      const passage = Passage.of(button);
      const statistics = passage.root.querySelector(".statistics");
      statistics.hidden = !statistics.hidden;
      button.setAttribute("aria-expanded", !statistics.hidden);
      passage.plot ??= new Plot(statistics.querySelector(".plot"), passage);
      statistics.scrollIntoView({ block: "nearest" });
    });
  }
}

/** The browser would put tabs between a table's cells, and line ends where a long text is cut into parts. */
function copyAsWritten(root, event) {
  const selection = selectionIn(root);
  if (selection.isCollapsed || event.target.matches?.("input, textarea")) return;
  const range = selection.getRangeAt(0);
  const common = range.commonAncestorContainer;
  if (!root.contains(common) || !closest(common, ".body")) return;
  const contents = range.cloneContents();
  contents.querySelector("summary")?.remove();
  event.clipboardData.setData("text/plain", contents.textContent);
  event.preventDefault();
}

/** Which of an element's rectangles the pointer is on, or null. */
function lineAt(element, { clientY }) {
  const line = [...element.getClientRects()].findIndex(({ top, bottom }) => top <= clientY && clientY <= bottom);
  return line < 0 ? null : line;
}

/** By default the widest: the first word of a wrapped line leaves its space on the line above. */
function rectangleOf(element, line = null) {
  const rectangles = [...element.getClientRects()];
  return rectangles[line] ?? rectangles.reverse().sort((a, b) => b.width - a.width)[0] ?? element.getBoundingClientRect();
}

/** The token straight above (direction -1) or below (1) the one at `index`. */
function onNextLine(passage, index, direction) {
  const box = (at) => rectangleOf(passage.element(at));
  const from = box(index);
  let best = index;
  let lineTop = null;
  for (let at = index + direction; passage.records[at]; at += direction) {
    const { top, left } = box(at);
    if (Math.abs(top - (lineTop ?? from.top)) > from.height / 2) {
      if (lineTop !== null) break;
      [lineTop, best] = [top, at];
    } else if (lineTop !== null && Math.abs(left - from.left) < Math.abs(box(best).left - from.left)) {
      best = at;
    }
  }
  return best;
}
