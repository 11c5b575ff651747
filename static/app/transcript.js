import { delegate, make } from "../viewer/dom.js";

const DRAWN_AT_ONCE = 8;

/** The turns on show: drawn as they come into sight, and kept scrolled to the end unless the reader has moved away. */
export class Transcript {
  #isFollowing = true;
  #lastScroll = 0;
  #inSight = new Set();
  #isDrawing = false;
  #focusedPlace = -1; // of the turn that last had the focus

  constructor(view) {
    this.view = view;
    this.scroller = document.getElementById("chat-scroller");
    const { content } = view;
    this.scroller.addEventListener("scroll", () => {
      const { scrollTop, scrollHeight, clientHeight } = this.scroller;
      if (scrollHeight - scrollTop - clientHeight < 30) this.#isFollowing = true;
      else if (scrollTop < this.#lastScroll) this.#isFollowing = false;
      this.#lastScroll = scrollTop;
    });
    new ResizeObserver(() => {
      if (this.#isFollowing && content.firstChild && !view.viewer.current) this.scroller.scrollTop = this.scroller.scrollHeight;
    }).observe(content);
    const noteSight = (entries) => {
      for (const { target, isIntersecting } of entries) this.#inSight[isIntersecting ? "add" : "delete"](target);
      this.#draw();
    };
    this.observer = new IntersectionObserver(noteSight, { root: this.scroller, rootMargin: "100% 0px" });
    delegate(content, "focusin", ".turn", (turn) => (this.#focusedPlace = [...content.children].indexOf(turn)));
    delegate(content, "click", "[data-copy]", copy);
    delegate(content, "click", "[data-edit]", (button) => this.#edit(button.closest(".message")));
    delegate(content, "click", "[data-action], [data-statistics]", ({ dataset }) => {
      this.follow(["retry", "continue", "step"].includes(dataset.action));
    });
  }

  follow(isFollowing = true) {
    this.#isFollowing = isFollowing;
  }

  reveal(turnId) {
    const turn = [...this.view.content.children].find(({ dataset }) => dataset.id === turnId);
    this.follow(!turn);
    turn?.scrollIntoView({ block: "center" });
  }

  changed({ patch, lostFocus }) {
    const { content } = this.view;
    if (patch.type !== "fill") {
      this.#isDrawing = false;
      const turns = [...content.children];
      for (const turn of turns) if (turn.matches(".undrawn")) this.observer.observe(turn);
      const dropped = Number(turns.findLast((turn) => "dropped" in turn.dataset)?.dataset.dropped ?? 0);
      turns.forEach((turn, place) => turn.classList.toggle("dropped", place < dropped));
      this.scroller.classList.toggle("has-turns", turns.length > 0);
      this.scroller.classList.toggle("wide", Boolean(content.lastElementChild?.matches(".several")));
      this.#draw();
    }
    if (lostFocus) this.#refocus(lostFocus);
    if (patch.type === "fill") this.view.slot(patch.slot)?.closest(".message > *, .view > *").scrollIntoView({ block: "nearest" });
    const choices = content.querySelector(".choices:empty:not(.asked)");
    choices?.classList.add("asked");
    if (choices) this.view.trigger("choices", { key: choices.dataset.after });
  }

  #draw() {
    for (const turn of this.#inSight) if (!turn.isConnected) this.#inSight.delete(turn);
    if (this.#isDrawing || !this.#inSight.size) return;
    this.#isDrawing = true;
    const turns = [...this.#inSight].slice(-DRAWN_AT_ONCE);
    for (const turn of turns) this.#inSight.delete(turn);
    this.view.trigger("draw", { turns: turns.map((turn) => turn.dataset.id) });
  }

  /** Keeps a keyboard user's place when the control that they were on is replaced. */
  #refocus(old) {
    const { content } = this.view;
    const turn = content.children[this.#focusedPlace] ?? content;
    const isTwin = (button) => button.dataset.action === old.dataset.action && button.ariaLabel === old.ariaLabel;
    const twin = [...turn.querySelectorAll("[data-action]:enabled")].findLast(isTwin);
    this.view.viewer.focusQuietly(twin ?? turn.querySelector(".chosen .body") ?? [...content.querySelectorAll(".body")].at(-1));
  }

  /** The editor stays until the server has taken the message, and draws the new branch over it. */
  #edit(message) {
    const box = make("textarea", { rows: 3, "aria-label": "Edited message" }, textOf(message));
    const send = make("button", { type: "button", class: "link" }, "Send, as a new branch");
    const cancel = make("button", { type: "button", "data-dismiss": "" }, "Cancel");
    send.addEventListener("click", () => {
      this.view.trigger("edit", { key: message.dataset.message, message: box.value });
      this.follow();
    });
    box.addEventListener("keydown", (event) => {
      const button = { Enter: send, Escape: cancel }[event.key];
      if (!button || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      button.click();
    });
    message.querySelector(":scope > [data-slot]").replaceChildren(make("div", { class: "editor" }, box, cancel, send));
    box.focus();
  }
}

function textOf(message) {
  const pieces = message.querySelectorAll(":scope > .plain, :scope > .passage > .body .tok");
  return [...pieces].map((piece) => piece.textContent).join("");
}

async function copy(button) {
  const text = textOf(button.closest(".message"));
  try {
    await navigator.clipboard.writeText(text);
  } catch {
    // Browsers offer that only over https and on localhost, and not in another site's frame.
    const holder = make("textarea", {}, text);
    button.after(holder);
    holder.select();
    document.execCommand("copy");
    holder.remove();
    button.focus();
  }
  button.textContent = "Copied";
  setTimeout(() => (button.textContent = "Copy"), 1200);
}
