import { delegate } from "../viewer/dom.js";
import { connectTables } from "../viewer/tables.js";
import { download } from "./api.js";
import { ask, fragment, reporting } from "./feedback.js";
import { Task } from "./task.js";
import { run } from "./work.js";

export class VocabularyTab extends Task {
  constructor(root, settings) {
    super(root.querySelector("#vocabulary"));
    this.settings = settings;
    connectTables(this.output);
    delegate(this.output, "click", "[data-repeat]", reporting((button) => this.#repeat(button)));
    const save = ({ dataset: { format } }) =>
      download("vocabulary/download", { format, model: this.model }, `audit.${format === "markdown" ? "md" : format}`);
    delegate(this.actions, "click", "[data-format]", reporting(save));
  }

  start() {
    const { top, reference } = this.fields;
    const { model } = this.settings;
    const body = { model, top: top.value ? Number(top.value) : null, reference_ids: reference.value };
    const report = ({ html }) => {
      this.model = model;
      const value = this.output.querySelector(".filter")?.value;
      this.replaceOutput(html);
      if (value) Object.assign(this.output.querySelector(".filter"), { value }).dispatchEvent(new Event("input", { bubbles: true }));
    };
    return this.run("vocabulary/audit", body, { report, verdicts: ({ verdicts }) => this.#fillIn(verdicts) });
  }

  #fillIn(verdicts) {
    for (const [id, text, isVerified] of verdicts) {
      for (const cell of this.output.querySelectorAll(`[data-token="${id}"] .max_prob`)) {
        cell.textContent = text;
        cell.parentElement.classList.toggle("verified", isVerified);
      }
    }
  }

  async #repeat(button) {
    const body = { model: this.model, token: Number(button.closest("tr").dataset.token) };
    const repeat = ({ html }) => ask(`Asked to repeat ${button.textContent}`, fragment(html));
    button.setAttribute("aria-busy", "true");
    await run("vocabulary/repeat", body, { repeat }).finally(() => button.removeAttribute("aria-busy"));
  }
}
