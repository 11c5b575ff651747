/** Carries the viewers' questions to viz/ui/why.py, and its reports back. */
export class Questions {
  #receivers = new Map();
  #latest = {}; // the id of each lane's last question
  #count = 0;

  constructor(views) {
    this.views = views;
  }

  /** Returns a function that cancels it. */
  ask(question, data, receive) {
    const lane = question === "look_ahead" ? "ahead-lane" : "why-lane";
    const id = (this.#latest[lane] = ++this.#count);
    this.#receivers.set(id, receive);
    this.views[lane].trigger(question, { ...data, id });
    // A new question stops the old one by itself, and a stop sent along with it might arrive second.
    return () => setTimeout(() => id === this.#latest[lane] && this.views[lane].trigger("cancel", {}));
  }

  hear({ id, ...report }) {
    this.#receivers.get(id)?.(report);
    if (report.isDone) this.#receivers.delete(id);
  }
}
