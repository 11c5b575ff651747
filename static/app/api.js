const UNREACHABLE = "Tokenhue can't be reached. Is it still running?";

async function post(route, body, options = {}) {
  const url = new URL(`tokenhue/api/${route}`, document.baseURI);
  const response = await fetch(url, { method: "POST", body: JSON.stringify(body), ...options }).catch(() => {
    throw new Error(UNREACHABLE);
  });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  throw new Error(error ?? `The server answered with status ${response.status}.`);
}

export async function call(route, body = {}) {
  return (await post(route, body)).json();
}

export async function download(route, body, name) {
  const href = URL.createObjectURL(await (await post(route, body)).blob());
  Object.assign(document.createElement("a"), { href, download: name }).click();
  URL.revokeObjectURL(href);
}

/** Work that the server streams events of. Closing the page ends it. */
export class Job {
  #name = crypto.getRandomValues(new Uint32Array(2)).join("-");
  #isStopped = false;
  #hasStarted = false;

  /** Yields each event, and throws the one that reports an error. */
  async *events(route, body) {
    const response = await post(route, body, { headers: { "X-Job": this.#name } });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let partial = "";
    let failure = null;
    for (;;) {
      const { value, done } = await reader.read().catch(() => ({ done: true }));
      if (done) throw new Error(UNREACHABLE);
      if (!this.#hasStarted && this.#isStopped) this.stop(); // the first request may have come too soon
      this.#hasStarted = true;
      const lines = value.split("\n");
      lines[0] = partial + lines[0];
      partial = lines.pop();
      for (const event of lines.map((line) => JSON.parse(line))) {
        if (event.type === "error") failure = new Error(event.message);
        else if (event.type !== "done") yield event;
        else if (failure) throw failure;
        else return;
      }
    }
  }

  stop() {
    this.#isStopped = true;
    call("control/stop", { job: this.#name }).catch(() => {}); // `events` reports a lost server
  }
}
