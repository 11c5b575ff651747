import { notify, reporting } from "./feedback.js";
import { Lane } from "./work.js";

/** A pane whose form starts long work, with progress and Stop. It says "changed" when what is on show is replaced. */
export class Task extends EventTarget {
  constructor(pane) {
    super();
    this.form = pane.querySelector("form");
    this.fields = this.form.elements;
    this.output = pane.querySelector(".result");
    this.actions = pane.querySelector(".result-actions");
    this.progress = pane.querySelector("progress");
    this.lane = new Lane((isBusy) => {
      const { start, stop } = this.fields;
      const hadFocus = [start, stop].includes(document.activeElement);
      this.output.setAttribute("aria-busy", isBusy);
      start.hidden = isBusy;
      stop.hidden = this.progress.hidden = !isBusy;
      this.progress.removeAttribute("value");
      if (hadFocus) (isBusy ? stop : start).focus({ preventScroll: true });
    });
    this.fields.stop.addEventListener("click", () => this.lane.stop());
    this.form.addEventListener("submit", (event) => {
      event.preventDefault();
      reporting(() => this.start())();
    });
  }

  run(route, body, handlers) {
    notify(null);
    const progress = ({ share }) => share !== null && (this.progress.value = share);
    return this.lane.run(route, () => body, { progress, ...handlers });
  }

  replaceOutput(html) {
    this.output.innerHTML = html;
    this.actions.hidden = false;
    this.dispatchEvent(new Event("changed"));
  }
}
