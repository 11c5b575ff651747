import { Job } from "./api.js";
import { ask, notify, showProgress } from "./feedback.js";

/** Runs a job, passing each event to the handler of its type. Loading, warnings and missing models are handled here. */
export async function run(route, body, handlers = {}, job = new Job()) {
  let needed = null;
  let isLoading = false;
  const common = {
    loading({ model, stage, share }) {
      isLoading = true;
      showProgress(`${model}: ${stage}${share === null ? "…" : `, ${Math.floor(share * 100)}%`}`, share);
    },
    loaded() {
      if (isLoading) showProgress(null);
      isLoading = false;
    },
    warning: ({ message }) => notify(message),
    model_needed: ({ model }) => (needed = model),
  };
  try {
    for await (const event of job.events(route, body)) {
      common[event.type]?.(event);
      handlers[event.type]?.(event);
    }
  } finally {
    common.loaded();
  }
  if (needed && (await ask("Load the model?", `This needs ${needed}, which isn't loaded.`, "Load it"))) {
    await run(route, { ...body, may_load: true }, handlers, job);
  }
}

/** Runs one job at a time: starting another first stops the one in progress, and waits for it to wind up. */
export class Lane {
  #job = null;
  #finished = Promise.resolve();

  constructor(onBusy) {
    this.onBusy = onBusy;
  }

  get isBusy() {
    return this.#job !== null;
  }

  stop() {
    this.#job?.stop();
    return this.#finished;
  }

  /** `body` is a function, as the request may depend on how the job before it ends. */
  run(route, body, handlers) {
    const before = this.stop();
    const job = (this.#job = new Job());
    this.onBusy(true);
    const running = before
      .then(() => run(route, body(), handlers, job))
      .finally(() => {
        if (this.#job !== job) return;
        this.#job = null;
        this.onBusy(false);
      });
    this.#finished = running.catch(() => {}); // the caller gets the error
    return running;
  }
}
