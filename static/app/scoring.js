import { delegate, make } from "../viewer/dom.js";
import { Passage } from "../viewer/passage.js";
import { call } from "./api.js";
import { offerExport } from "./exports.js";
import { ask, fragment, reporting } from "./feedback.js";
import { connectSource, fillIn, valuesOf } from "./forms.js";
import { Task } from "./task.js";

/** What the Text and Compare tabs share: a text goes in, and a result that the server holds comes out. */
class ScoringTab extends Task {
  constructor(pane, viewer, settings) {
    super(pane);
    Object.assign(this, { viewer, settings, storageKey: `tokenhue-${pane.id}`, readSource: connectSource(this.form) });
    delegate(this.actions, "click", "[data-action]", reporting((button) => this[button.dataset.action]()));
  }

  /** Brings back the form and the result after a reload. */
  restore() {
    const { id, values } = JSON.parse(sessionStorage.getItem(this.storageKey)) ?? {};
    fillIn(this.form, values);
    if (id) this.reopen(id).catch(() => {}); // after a restart the server no longer has it
    addEventListener("pagehide", () => {
      sessionStorage.setItem(this.storageKey, JSON.stringify({ id: this.id, values: valuesOf(this.form) }));
    });
  }

  async score(route, details) {
    const { raw, bos } = this.fields;
    const { alternatives } = this.settings.values;
    const source = await this.readSource();
    return this.run(route, { source, raw: raw.checked, bos: bos.checked, alternatives, ...details });
  }

  run(route, body, handlers) {
    return super.run(route, body, {
      result: (result) => this.show(result),
      more: ({ html }) => this.output.append(fragment(html)),
      tokens: ({ updates }) => this.viewer.append(updates),
      ...handlers,
    });
  }

  show({ id, html }) {
    this.id = id;
    this.replaceOutput(html);
    this.viewer.refresh();
  }

  async reopen(key) {
    this.show(await call("documents/show", { key }));
  }

  async words() {
    const { html } = await call("documents/preview", { key: this.id, by: "word" });
    if (await ask("Words", fragment(html), "Export…")) await this.export("csv word");
  }

  export(choice) {
    return offerExport({ [this.id]: "This result" }, choice, this instanceof TextTab);
  }
}

export class TextTab extends ScoringTab {
  #earlier = [];

  constructor(root, viewer, settings) {
    super(root.querySelector("#text"), viewer, settings);
    const { split, column, file } = this.fields;
    const showColumn = () => (column.hidden = split.value !== "column");
    split.addEventListener("input", showColumn);
    file.addEventListener("change", () => {
      if (/\.[ct]sv$/i.test(file.files[0]?.name)) split.value = "column";
      else if (split.value === "column") split.value = "whole";
      showColumn();
    });
    this.restore();
    showColumn();
  }

  start() {
    const { split, column, context } = this.fields;
    const { model } = this.settings;
    return this.score("text/score", { model, split: split.value, column: column.value, context: context.value });
  }

  show(result) {
    if (this.id && result.id !== this.id) this.#earlier.push(this.id);
    super.show(result);
    this.actions.querySelector('[data-action="back"]').hidden = !this.#earlier.length;
    this.actions.querySelector('[data-action="continue"]').hidden = !result.canGoOn || !this.canBranch(this.#passage);
  }

  get #passage() {
    return Passage.of(this.output.querySelector(".passage"));
  }

  canBranch(passage) {
    return this.output.contains(passage.root) && !("closed" in passage.root.dataset);
  }

  async back() {
    await this.lane.stop();
    this.id = this.#earlier.pop();
    await this.reopen(this.id);
  }

  continue() {
    return this.branch(this.#passage, this.#passage.records.length, {});
  }

  branch = reporting(({ key }, keep, choice) => {
    let isInSight = false;
    const tokens = ({ updates }) => {
      this.viewer.append(updates);
      if (!isInSight) this.output.querySelector(".tail")?.scrollIntoView({ block: "end" });
      isInSight = true;
    };
    return this.run("text/continue", { ...this.settings.request(), key, keep, ...choice }, { tokens });
  });
}

export class CompareTab extends ScoringTab {
  constructor(root, viewer, settings) {
    super(root.querySelector("#compare"), viewer, settings);
    const pickers = [this.fields["a-model"], this.fields["b-model"]];
    const offerModels = () => {
      const names = [...new Set([settings.model, ...settings.models])];
      const chosen = [settings.model, pickers[1].value || names[1] || names[0]];
      pickers.forEach((picker, side) => {
        const options = [...new Set([...names, chosen[side]])].map((name) => make("option", {}, name));
        picker.replaceChildren(...options);
        picker.value = chosen[side];
      });
    };
    settings.addEventListener("model", offerModels);
    offerModels();
    this.restore();
  }

  start() {
    const side = (name) =>
      Object.fromEntries(["model", "system", "context"].map((part) => [part, this.fields[`${name}-${part}`].value]));
    return this.score("compare/run", { a: side("a"), b: side("b") });
  }
}
