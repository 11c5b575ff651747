import { delegate, make } from "../viewer/dom.js";
import { Passage } from "../viewer/passage.js";
import { call } from "./api.js";
import { offerExport } from "./exports.js";
import { ask, closeDialog, fragment, notify, reporting } from "./feedback.js";
import { submitOnEnter } from "./forms.js";
import { Transcript } from "./transcript.js";
import { Lane, run } from "./work.js";

const DRAFT_KEY = "tokenhue-draft";

/** The Chat tab. It says "changed" when the turns on show do, "settled" when a job ends, and "chosen" to be shown. */
export class Chat extends EventTarget {
  conversation = null;

  constructor(root, viewer, settings) {
    super();
    this.viewer = viewer;
    this.settings = settings;
    this.transcript = new Transcript(root.querySelector("#transcript"), viewer);
    this.box = root.querySelector("#prompt textarea");
    this.lane = new Lane((isBusy) => {
      this.transcript.element.setAttribute("aria-busy", isBusy);
      root.querySelector("#send").hidden = isBusy;
      root.querySelector("#stop").hidden = !isBusy;
      if (!isBusy) this.dispatchEvent(new Event("settled"));
    });
    this.#listenToComposer(root);
    const act = reporting((button) => this.#act(button));
    delegate(this.transcript.element, "click", "[data-action]", act);
    delegate(root, "click", ".overview [data-action]", act);
    delegate(this.transcript.element, "click", "[data-force]", (button) => {
      this.work("chat/step", { turn: turnOf(button), force: Number(button.dataset.force) });
    });
    for (const name of ["raw", "own"]) viewer.toolbar.elements[name].addEventListener("input", () => this.#redraw());
    this.addEventListener("settled", () => this.#offerNextTokens());
  }

  get #display() {
    const { raw, own } = this.viewer.toolbar.elements;
    return { markdown: !raw.checked, colour_own: own.checked };
  }

  #listenToComposer(root) {
    const submit = (event) => {
      event.preventDefault();
      if (!this.lane.isBusy && this.box.value.trim()) this.#sendDraft();
    };
    this.box.value = sessionStorage.getItem(DRAFT_KEY) ?? "";
    addEventListener("pagehide", () => sessionStorage.setItem(DRAFT_KEY, this.unsent ?? this.box.value));
    this.box.form.addEventListener("submit", submit);
    submitOnEnter(this.box);
    root.querySelector("#stop").addEventListener("click", () => this.lane.stop());
    delegate(root, "click", "[data-example]", (button) => this.#send(button.dataset.example));
  }

  /** The text leaves the box at once, and comes back unless the server took it. */
  async #sendDraft() {
    this.unsent = this.box.value;
    this.box.value = "";
    await this.#send(this.unsent, () => (this.unsent = null));
    if (this.unsent) this.box.value = [this.unsent, this.box.value].filter(Boolean).join("\n");
    this.unsent = null;
  }

  async #send(message, onAccepted) {
    const parent = this.transcript.leaf;
    const pending = make("article", { class: "turn user" }, make("div", { class: "plain" }, message));
    this.transcript.element.append(pending);
    this.viewer.close();
    this.transcript.follow();
    await this.work("chat/send", { parent, message }, { turns: onAccepted });
    pending.remove();
  }

  /** Runs a job that changes the conversation. */
  work = reporting((route, details, handlers = {}) => {
    notify(null);
    const body = () => ({ ...this.settings.request(), conversation: this.conversation, ...this.#display, ...details });
    return this.lane.run(route, body, {
      ...handlers,
      tokens: ({ updates }) => this.viewer.append(updates),
      turns: ({ conversation, after, html }) => {
        this.#setConversation(conversation);
        // Another tab may have moved this conversation to a branch that isn't on show here.
        if (!this.transcript.replaceAfter(after, html)) this.#redraw();
        handlers.turns?.();
        this.dispatchEvent(new Event("changed"));
      },
    });
  });

  #setConversation(id) {
    this.conversation = id;
    history.replaceState(null, "", Object.assign(new URL(location), { hash: id ?? "" }));
  }

  /** With no id, a new chat. */
  async open(id, { quietly = false } = {}) {
    if (!quietly) this.dispatchEvent(new Event("chosen"));
    await this.lane.stop();
    const opened = id && (await call("conversations/open", { conversation: id, ...this.#display }));
    if (opened && id !== this.conversation) this.settings.set({ system: opened.system });
    if (id !== this.conversation) this.transcript.follow();
    this.#setConversation(id);
    this.transcript.replaceAfter(null, opened?.html ?? "");
    this.dispatchEvent(new Event("changed"));
    this.dispatchEvent(new Event("settled"));
    if (this.#display.colour_own && this.transcript.element.querySelector(".user .plain")) this.work("conversations/colour");
  }

  #redraw() {
    const redraw = reporting(() => this.open(this.conversation, { quietly: true }));
    if (this.lane.isBusy) this.addEventListener("settled", redraw, { once: true });
    else redraw();
  }

  branch(passage, keep, choice) {
    this.transcript.follow(passage.root.closest(".turn") === this.transcript.element.lastElementChild);
    return this.work("chat/branch", { turn: turnOf(passage.root), keep, ...choice });
  }

  stepFrom(passage, keep) {
    this.transcript.follow();
    return this.work("chat/rewind", { turn: turnOf(passage.root), keep });
  }

  async #act(button) {
    const message = button.closest(".message");
    const turn = message?.dataset.turn;
    const { action, to } = button.dataset;
    if (action === "copy") return copy(button, JSON.parse(message.dataset.text));
    if (action === "edit") return this.#edit(message);
    if (action === "prompt") return showPrompt(Passage.of(message.querySelector(".passage")));
    if (action === "export") {
      return offerExport({ [this.conversation]: "The conversation", [`${this.conversation}/${turn}`]: "This reply" });
    }
    if (action === "overview") {
      const { html } = await call("conversations/overview", { conversation: this.conversation });
      return ask("Branches", fragment(html));
    }
    this.transcript.follow(action !== "switch");
    if (action === "switch") {
      closeDialog();
      return this.work("conversations/switch", { turn: to });
    }
    if (action === "rewind") return this.work("chat/rewind", { turn, keep: 0 });
    if (action === "step-back") {
      return this.work("chat/rewind", { turn, keep: button.closest(".stepping").dataset.length - 1, back: true });
    }
    return this.work(`chat/${action}`, { turn });
  }

  async #edit(message) {
    const { turn, parent, text } = message.dataset;
    const editor = make("textarea", { rows: 6, "aria-label": "Message" }, JSON.parse(text));
    let isAccepted = false;
    while (!isAccepted && (await ask("Edit, as a new branch", editor, "Send"))) {
      const edit = { parent: parent || null, replaces: turn, message: editor.value };
      this.transcript.follow();
      await this.work("chat/send", edit, { turns: () => (isAccepted = true) });
    }
  }

  /** Under a reply that is being stepped through: the inspector's likeliest tokens for the step to come. */
  #offerNextTokens = reporting(async () => {
    const choices = this.transcript.element.lastElementChild?.querySelector(".choices:empty");
    if (!choices) return;
    const key = choices.closest(".message").querySelector(".passage").dataset.key;
    const inspection = ({ html }) => {
      const buttons = [...fragment(html).querySelectorAll("[data-force]")];
      for (const button of buttons) button.append(make("small", {}, button.dataset.percent));
      choices.replaceChildren(...buttons);
    };
    await run("inspector/inspect", { key, index: Number(choices.parentElement.dataset.length) }, { inspection });
  });
}

const turnOf = (element) => element.closest(".message").dataset.turn;

async function copy(button, text) {
  if (navigator.clipboard) {
    await navigator.clipboard.writeText(text);
  } else {
    // Browsers offer the clipboard API only over https and on localhost.
    const holder = make("textarea", {}, text);
    button.after(holder);
    holder.select();
    document.execCommand("copy");
    holder.remove();
  }
  button.textContent = "Copied";
  setTimeout(() => (button.textContent = "Copy"), 1200);
}

function showPrompt({ key }) {
  return run("inspector/prompt", { key }, { prompt: ({ html }) => ask("The exact prompt", fragment(html)) });
}
