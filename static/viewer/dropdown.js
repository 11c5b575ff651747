import { clamp, listenWhileConnected, make } from "./dom.js";
import { oneLine, perplexityText, probabilityText, sampledText } from "./formats.js";
import { questionButtons } from "./selecting.js";

const ID = "tokenhue-dropdown";
// An event, as each cell of a notebook has its own copy of this script.
const OPENING = "tokenhue-dropdown-opening";
const MARGIN = 6;
// Until the pointer has rested this long, it passes through the dropdown to the tokens beneath.
const SETTLE_MS = 250;

/** As a popover it lies above everything, so nothing can clip it. Only the last to be opened is in the page. */
export class Dropdown {
  #settling;

  constructor(root, onDisplaced) {
    this.root = root;
    this.element = make("div", { id: ID, class: "dropdown", role: "tooltip", popover: "manual" });
    if (document.contains(root) && !document.getElementById(ID)) root.append(this.element);
    listenWhileConnected(root, document, OPENING, (event) => {
      if (event.detail === this) return;
      onDisplaced();
      this.element.remove();
    });
  }

  /** With `ahead`, even an empty one, it has room for the rows' continuations, so that it doesn't move when they come. */
  show(passage, index, target, { canBranch, canInspect, canAsk, ahead, passThrough }) {
    const token = passage.token(index);
    const pieces = passage.pieces(index);
    this.element.replaceChildren(
      ...[
        pieces.length > 1 && pieceButtons(passage, pieces, index),
        token.remark && make("p", { class: "remark" }, token.remark),
        ...(token.versus ? bothSides(passage, token) : [numbers(token, canBranch)]),
        token.forced && make("p", { class: "hint" }, "You chose this token. Any numbers are still the model's."),
        (canBranch || canAsk || canInspect) && footer(canBranch, canAsk, canInspect),
      ].filter(Boolean),
    );
    this.element.classList.toggle("looking", Boolean(ahead));
    this.showAhead(ahead ?? []);
    if (!this.element.isConnected) {
      document.dispatchEvent(new CustomEvent(OPENING, { detail: this }));
      this.root.append(this.element);
    }
    this.element.togglePopover(true);
    this.place(target);
    clearTimeout(this.#settling);
    this.element.classList.toggle("settling", passThrough);
    this.#settling = setTimeout(() => this.element.classList.remove("settling"), SETTLE_MS);
  }

  showAhead(continuations) {
    this.element.querySelectorAll(".ahead").forEach((slot, row) => (slot.textContent = oneLine(continuations[row] ?? "")));
  }

  hide() {
    if (this.element.isConnected) this.element.togglePopover(false);
  }

  /** Touching the `target` rectangle and wholly on screen: below it, else above, else beside it on a low screen. */
  place(target) {
    const { clientWidth } = document.documentElement;
    const below = innerHeight - target.bottom - MARGIN;
    const above = target.top - MARGIN;
    const { style } = this.element;
    style.maxHeight = `${innerHeight - 2 * MARGIN}px`;
    let { width, height } = this.element.getBoundingClientRect();
    const sides = [target.right, target.left - width].filter((x) => x >= MARGIN && x + width <= clientWidth - MARGIN);
    const isBeside = height > Math.max(below, above) && sides.length > 0;
    if (!isBeside) {
      style.maxHeight = `${clamp(Math.max(below, above), 120, innerHeight - 2 * MARGIN)}px`;
      ({ width, height } = this.element.getBoundingClientRect());
    }
    const top = height <= below || below > above ? target.bottom : target.top - height;
    style.left = `${isBeside ? sides[0] : clamp(target.left - 16, MARGIN, clientWidth - width - MARGIN)}px`;
    style.top = `${clamp(top, MARGIN, innerHeight - height - MARGIN)}px`;
  }
}

function bothSides(passage, token) {
  const [other, bits, kl] = token.versus;
  const tables = passage.sides.map((side, place) => numbers(side === passage ? token : side.token(other), false, "AB"[place]));
  const verdict = bits ? `${Math.abs(bits).toFixed(2)} bits likelier in ${bits > 0 ? "B" : "A"}` : "As likely in both";
  const divergence = kl !== null && `; KL ${kl.toFixed(3)} nats`;
  return [make("div", { class: "both" }, ...tables), make("p", {}, verdict, divergence)];
}

function numbers(token, canBranch, title = "Token") {
  const isUnscored = !token.top.length && token.bits === null;
  if (isUnscored) return make("p", { class: "hint" }, make("code", {}, token.chosen.label), ": its probability isn't known.");
  const rows = token.listed;
  const hasSampler = rows.some((row) => row.sampled !== null);
  const head = [title, "Probability", hasSampler && "Sampled"].filter(Boolean);

  const line = (row, place) => {
    const isChosen = row === token.chosen;
    const rank = !token.top.includes(row) && token.rank && make("small", {}, `rank ${token.rank.toLocaleString("en")}`);
    return make(
      "tr",
      {
        class: `hue-probability${isChosen ? " is-chosen" : ""}`,
        style: row.logprob !== null && `--p:${Math.exp(row.logprob)}`,
        "aria-current": isChosen && "true",
        "data-row": canBranch && place,
      },
      make("td", {}, make("span", { class: "lead" }, make("code", {}, row.label), make("span", { class: "ahead" }), rank), make("i", { class: "bar" })),
      make("td", {}, probabilityText(row.logprob)),
      hasSampler && make("td", { class: row.cutBy && "cut" }, sampledText(row)),
    );
  };

  const table = make(
    "table",
    {},
    make("thead", {}, make("tr", {}, ...head.map((name) => make("th", {}, name)))),
    make("tbody", {}, ...rows.map(line)),
  );
  const perplexity = make(
    "p",
    { class: "step-perplexity hue-perplexity", style: token.perplexity !== null && `--x:${token.perplexity}` },
    "Perplexity of this step ",
    make("b", {}, perplexityText(token)),
  );
  return make("div", {}, table, perplexity);
}

function pieceButtons(passage, pieces, current) {
  const button = (index) =>
    make("button", { "data-piece": index, "aria-pressed": `${index === current}` }, passage.token(index).chosen.label);
  return make("p", { class: "pieces" }, `${pieces.length} pieces:`, ...pieces.map(button));
}

function footer(canBranch, canAsk, canInspect) {
  const hint = make("span", {}, canBranch ? "Click a row to branch" : "");
  const inspect = canInspect && make("button", { "data-inspect": "" }, "Inspect");
  return make("p", { class: "hint footer" }, hint, ...(canAsk ? questionButtons() : []), inspect);
}
