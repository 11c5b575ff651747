const STORAGE_KEY = "tokenhue-settings";
const AS_THEY_ARE = ["temperature", "top_p", "top_k", "min_p", "repetition_penalty", "max_tokens", "alternatives", "strict_top_p"];

/** The values of Gradio's settings form. They last as long as the browser tab. */
export class Settings extends EventTarget {
  constructor({ defaults, presets, models, onlyNamed }, applyToForm) {
    super();
    const names = Object.keys(defaults);
    const saved = JSON.parse(sessionStorage.getItem(STORAGE_KEY));
    // What was chosen for an earlier run of the server, with another model, doesn't carry over.
    if (saved && (saved.firstModel !== models[0] || (onlyNamed && !models.includes(saved.values.model)))) {
      delete saved.values.model;
    }
    this.firstModel = models[0];
    this.values = { ...defaults, ...saved?.values };
    this.presets = presets;
    this.models = models;
    this.lacks = {}; // what the model's server can't do
    this.applyToForm = applyToForm;
    window.tokenhueSettings = {
      read: (...values) => this.#formChanged(Object.fromEntries(names.map((name, at) => [name, values[at]]))),
      write: () => names.map((name) => this.values[name]),
    };
    applyToForm(); // even with nothing saved: until its first event, Gradio redraws the page 60 times a second
  }

  #formChanged(form) {
    const before = this.values;
    const fits = (preset) => Object.entries(this.presets[preset]).every(([name, value]) => form[name] === value);
    this.values = form;
    if (form.preset && form.preset !== before.preset) this.set(this.presets[form.preset]);
    else if (form.preset && !fits(form.preset)) this.set({ preset: null });
    this.#remember();
    if (form.model !== before.model) this.dispatchEvent(new Event("model"));
  }

  set(changes) {
    Object.assign(this.values, changes);
    this.#remember();
    this.applyToForm();
  }

  #remember() {
    sessionStorage.setItem(STORAGE_KEY, JSON.stringify({ firstModel: this.firstModel, values: this.values }));
  }

  get model() {
    return this.values.model?.trim() || this.firstModel;
  }

  /** The part of a request that says how to draw. The server checks it. */
  request() {
    const { system, count, same_seed, seed, stop } = this.values;
    const stops = (stop ?? "").split("\n").filter(Boolean);
    const offered = AS_THEY_ARE.filter((name) => !this.lacks[name]);
    return {
      model: this.model,
      system: system ?? "",
      count,
      same_seed,
      settings: {
        ...Object.fromEntries(offered.map((name) => [name, this.values[name]])),
        seed: seed?.trim() || null,
        stop: stops.map((line) => line.replaceAll("\\n", "\n")),
      },
    };
  }
}
