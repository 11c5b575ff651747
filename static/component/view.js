import { delegate, fragment } from "../viewer/dom.js";
import { Viewer } from "../viewer/viewer.js";

/**
 * The browser's half of viz.TokenView: it applies the patches of viz/ui/patches.py, and raises Gradio's events.
 * A page around it can listen for the DOM events "view:ready", "view:change" and "view:announce".
 */
export class TokenView {
  #cursors = {}; // for each prop: the log that it held, and how many of its lines were applied
  #sharesToolbar;
  #props;

  constructor(root, { trigger, props, watch }) {
    Object.assign(this, { root, trigger, content: root.querySelector(".content") });
    this.#props = props;
    const events = props.events ?? [];
    const at = (passage, index) => ({ key: passage.key, trace: Number(passage.key), index });
    this.actions = {
      canBranch: (passage) => events.includes("branch") && !("closed" in passage.root.dataset),
      branch: (passage, index, choice) =>
        this.trigger("branch", { ...at(passage, index), value: passage.token(index).listed[choice.row]?.label, ...choice }),
    };
    if (events.includes("select")) {
      this.actions.inspect = (passage, index) =>
        this.trigger("select", { ...at(passage, index), value: passage.token(index).chosen.label });
    }
    this.#sharesToolbar = Boolean(props.toolbar_selector);
    const toolbar = this.#sharesToolbar ? document.querySelector(props.toolbar_selector) : root.querySelector(".toolbar");
    this.viewer = new Viewer(root, { toolbar, actions: this.actions });
    delegate(root, "click", "[data-action]", ({ dataset }) => this.trigger(dataset.action, JSON.parse(dataset.with ?? "{}")));
    this.#emit("ready");
    // `aside` carries short answers that mustn't disturb a stream in `value`.
    for (const name of ["value", "aside"]) {
      watch(name, () => this.#read(name, props[name]));
      this.#read(name, props[name]);
    }
  }

  /** Gradio serialises all of a view's props whenever one changes, so a long log is dropped once it is drawn. */
  dropLog() {
    this.#read("value", this.#props.value);
    this.#props.value = "";
  }

  #emit(type, detail = {}) {
    this.root.dispatchEvent(new CustomEvent(`view:${type}`, { bubbles: true, detail: { view: this, ...detail } }));
  }

  #read(name, value) {
    if (!value) return;
    const start = value.indexOf("\n") + 1;
    const { log, first } = JSON.parse(value.slice(0, start));
    const cursor = this.#cursors[name]?.log === log ? this.#cursors[name] : { log, next: 0 };
    this.#cursors[name] = cursor;
    cursor.hasGap ||= first > cursor.next; // then new tokens have nothing to follow, until the next whole drawing
    const lines = value.slice(start).split("\n").slice(0, -1);
    for (const line of lines.slice(Math.max(cursor.next - first, 0))) {
      const patch = JSON.parse(line);
      if (patch.type !== "tokens" || !cursor.hasGap) this.#apply(patch);
    }
    cursor.next = first + lines.length;
  }

  #apply(patch) {
    if (patch.type === "tokens") return this.viewer.append(patch.updates);
    if (patch.type === "announce") return this.#emit("announce", { data: patch.data });
    const focused = this.root.contains(document.activeElement) && document.activeElement;
    if (patch.type === "replace") this.#replace(patch);
    if (patch.type === "revise") this.viewer.passage(patch.key)?.revise(patch.update, patch.html);
    if (patch.type === "fill") this.slot(patch.slot)?.replaceChildren(fragment(patch.html));
    if (patch.type === "swap") {
      for (const element of [...fragment(patch.html).children]) this.#child(element.dataset.id)?.replaceWith(element);
    }
    this.viewer.refresh();
    this.#emit("change", { patch, lostFocus: focused && !focused.isConnected && focused });
  }

  #replace({ after, html }) {
    const kept = after && this.#child(after);
    if (after && !kept) return this.trigger("stale", {});
    while (this.content.lastChild && this.content.lastChild !== kept) this.content.lastChild.remove();
    this.content.append(fragment(html));
    this.slot("notice").replaceChildren();
    if (!after && !this.#sharesToolbar) this.offerDifference();
  }

  /** The scale of differences is for comparisons alone, which open on it. */
  offerDifference(isComparison = Boolean(this.content.querySelector(":scope > .comparison"))) {
    const { toolbar } = this.viewer;
    const option = toolbar?.querySelector('option[value="difference"]');
    if (!option || option.hidden !== isComparison) return;
    option.hidden = !isComparison;
    if (isComparison) toolbar.dataset.earlierScale = toolbar.elements.scale.value;
    if (isComparison || option.selected) toolbar.elements.scale.value = isComparison ? "difference" : toolbar.dataset.earlierScale;
    toolbar.dispatchEvent(new Event("input"));
  }

  #child(id) {
    return [...this.content.children].findLast((child) => child.dataset.id === id);
  }

  slot(name) {
    return this.root.querySelector(`[data-slot="${CSS.escape(name)}"]`);
  }
}

window.TokenView = TokenView; // for boot.js
