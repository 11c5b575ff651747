import { delegate } from "../viewer/dom.js";
import { fragment, reporting } from "./feedback.js";
import { submitOnEnter } from "./forms.js";
import { run } from "./work.js";

/** The panel that a click on a token pins. `actions` are those that the viewer has, plus stepFrom and canStep. */
export class Inspector {
  #isLoading = false;
  #isStale = false;

  constructor(root, viewer, panels, actions) {
    Object.assign(this, { viewer, panels, panel: root.querySelector("#inspector") });
    this.sliders = [...this.panel.querySelectorAll(".sampler input")];
    this.field = (name) => this.panel.querySelector(`[name="${name}"]`);
    const leave = (act) => {
      const { passage, index } = this;
      panels.makeWay("inspector");
      act(passage, index);
    };
    delegate(this.panel, "input", ".needs-model input", (input) => {
      if (input.type === "range") this.sampler[input.name] = Number(input.value);
      this.#showSliderValues();
      if (input.validity.valid) this.#load();
    });
    delegate(this.panel, "click", "[data-force], [data-row]", ({ dataset: { force, row } }) => {
      const choice = row ? { row: Number(row) } : { force: Number(force) };
      if (actions.canBranch(this.passage)) leave((...at) => actions.branch(...at, choice));
    });
    delegate(this.panel, "submit", ".own-text", (_, event) => {
      event.preventDefault();
      leave((...at) => actions.branch(...at, { force: this.field("own").value }));
    });
    submitOnEnter(this.field("own"));
    delegate(this.panel, "click", "[data-move]", ({ dataset }) => {
      const index = this.index + Number(dataset.move);
      if (this.passage.records[index]) this.open(this.passage, index);
    });
    const buttons = {
      close: () => panels.toggle("inspector", false),
      load: () => this.#load({ may_load: true }),
      step: () => leave(actions.stepFrom),
    };
    delegate(this.panel, "click", "[data-action]", (button) => buttons[button.dataset.action]());
    panels.addEventListener("inspector", () => {
      if (panels.isOpen("inspector")) return;
      this.pinned?.classList.remove("pinned");
      if (this.returnsFocus) this.passage.body.focus();
    });
    this.actions = actions;
  }

  open(passage, index, { focus = false } = {}) {
    if (!passage.key) return;
    if (passage.key !== this.passage?.key) this.sampler = {};
    Object.assign(this, { passage, index, returnsFocus: focus });
    this.pinned?.classList.remove("pinned");
    this.pinned = passage.element(index);
    this.pinned.classList.add("pinned");
    this.panel.querySelector(".own-text").hidden = !this.actions.canBranch(passage);
    this.panel.querySelector('[data-action="step"]').hidden = !this.actions.canStep(passage);
    this.viewer.close();
    this.panels.toggle("inspector", true);
    this.pinned.scrollIntoView({ block: "nearest" });
    if (focus) this.panel.focus();
    this.#load();
  }

  /** After the passages on show have changed: stay on the same token if it is still there. */
  refresh() {
    if (!this.panels.isOpen("inspector") || this.pinned.isConnected) return;
    const passage = this.viewer.passage(this.passage.key);
    this.returnsFocus = false;
    if (passage?.records[this.index]) this.open(passage, this.index);
    else this.panels.toggle("inspector", false);
  }

  /** One request at a time; while a slider moves, only its latest value matters. */
  #load = reporting(async (extra = {}) => {
    this.#isStale = true;
    if (this.#isLoading) return;
    this.#isLoading = true;
    this.panel.setAttribute("aria-busy", "true");
    try {
      while (this.#isStale) {
        this.#isStale = false;
        const { passage, index, sampler } = this;
        const rows = Number(this.field("rows").value) || 10;
        const request = { key: passage.key, index, sampler, rows, search: this.field("search").value, ...extra };
        await run("inspector/inspect", request, { inspection: (event) => this.#show(event) });
      }
    } finally {
      this.#isLoading = false;
      this.panel.setAttribute("aria-busy", "false");
    }
  });

  #show({ html, settings }) {
    const parts = fragment(html);
    for (const slot of this.panel.querySelectorAll("[data-slot]")) {
      slot.replaceChildren(...(parts.querySelector(`[data-part="${slot.dataset.slot}"]`)?.childNodes ?? []));
    }
    const hasModel = Boolean(parts.querySelector('[data-part="funnel"]'));
    for (const part of this.panel.querySelectorAll(".needs-model")) part.hidden = !hasModel;
    for (const slider of this.sliders) slider.value = this.sampler[slider.name] ?? settings[slider.name];
    this.#showSliderValues();
  }

  #showSliderValues() {
    for (const slider of this.sliders) slider.nextElementSibling.textContent = slider.value;
  }
}
