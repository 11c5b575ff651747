import { memory } from "./memory.js";

/** The token that the inspector is on. */
export class Pin {
  view = null;

  constructor(views, panels) {
    Object.assign(this, { views, panels });
    panels.addEventListener("change", () => panels.has("inspector") || this.#release());
  }

  get passage() {
    return this.view?.viewer.passage(memory.page.pinned_key);
  }

  get index() {
    return memory.page.pinned_index;
  }

  /** `focus`: it was pinned by keyboard, so focus goes to the inspector, and comes back. */
  set(view, passage, index, { focus = false } = {}) {
    this.element?.classList.remove("pinned");
    Object.assign(this, { view, element: passage.element(index), returnsFocus: focus });
    Object.assign(memory.page, { pinned_key: passage.key, pinned_index: index });
    this.element.classList.add("pinned");
    const panel = document.getElementById("inspector");
    panel.classList.toggle("cannot-branch", !view.actions.canBranch(passage));
    panel.classList.toggle("cannot-step", !passage.root.closest(".assistant"));
    view.viewer.close();
    this.panels.toggle("inspector", true);
    if (this.views.inspection) this.inspect();
  }

  inspect() {
    this.views.inspection.trigger("inspect", {});
    setTimeout(() => {
      this.element?.scrollIntoView({ block: "nearest" });
      if (this.returnsFocus) document.getElementById("move+1").focus();
    }, 100); // once the panel has narrowed the text
  }

  move(by) {
    if (this.passage?.records[this.index + by]) this.set(this.view, this.passage, this.index + by);
  }

  /** After a view has changed: stay on the same token if it is still there. */
  refresh(view) {
    if (view !== this.view || this.element.isConnected) return;
    this.returnsFocus = false;
    if (this.passage?.records[this.index]) this.set(view, this.passage, this.index);
    else this.panels.toggle("inspector", false);
  }

  /** Raises an event of the view that the token is in. */
  act(name, details = {}) {
    const { view, passage, index } = this;
    if (!passage || !view.actions.canBranch(passage)) return;
    this.panels.makeWay("inspector");
    view.trigger(name, { key: passage.key, index, ...details });
  }

  #release() {
    if (this.returnsFocus) this.passage?.body.focus();
    this.element?.classList.remove("pinned");
    Object.assign(this, { view: null, element: null, returnsFocus: false });
  }
}
