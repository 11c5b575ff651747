import { delegate } from "../viewer/dom.js";

const STORAGE_KEY = "tokenhue-tab";

/** Shows one pane at a time. The Compare tab brings its own scale. */
export class Tabs extends EventTarget {
  #usualScale = "probability";

  constructor(root, viewer) {
    super();
    Object.assign(this, { root, viewer });
    delegate(root, "click", "[data-tab]", (button) => this.show(button.dataset.tab));
    this.show(sessionStorage.getItem(STORAGE_KEY) ?? "chat");
  }

  show(name) {
    if (name === this.current) return;
    this.#chooseScale(name === "compare");
    this.current = name;
    sessionStorage.setItem(STORAGE_KEY, name);
    for (const button of this.root.querySelectorAll("[data-tab]")) {
      button.setAttribute("aria-current", button.dataset.tab === name);
      document.getElementById(button.dataset.tab).hidden = button.dataset.tab !== name;
    }
    this.viewer.close();
    this.dispatchEvent(new Event("change"));
  }

  #chooseScale(isComparing) {
    const picker = this.viewer.toolbar.elements.scale;
    if (picker.value !== "difference") this.#usualScale = picker.value;
    picker.querySelector('[value="difference"]').hidden = !isComparing;
    picker.value = isComparing ? "difference" : this.#usualScale;
    this.viewer.applyToolbar();
  }
}
