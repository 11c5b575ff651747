import { make } from "./dom.js";
import { oneLine, probabilityText } from "./formats.js";
import { QUESTIONS } from "./selecting.js";
import { shadeOf } from "./shading.js";

const SPEAKERS = { system: "System prompt", user: "User", assistant: "Assistant", tool: "Tool", context: "Context", text: "This text" };
const MOST_LISTED = 4;
const LEAST_LISTED_BITS = 1;
const LEFT_OUT = "(left out of this export)";

/**
 * The content of the card for `shown`, which static/viewer/why.js keeps. Each control has a `data-control` that stays
 * the same from one drawing to the next.
 */
export function cardContent(shown, { canAsk, canBranch }) {
  const { kind, finding, text } = shown;
  const tabs = Object.entries(QUESTIONS)
    .filter(([other]) => canAsk || other === kind)
    .map(([other, label]) => control(other, { "data-ask": other, "aria-pressed": `${other === kind}` }, label));
  const close = control("close", { "aria-label": "Close" }, "✕");
  const header = make("header", {}, make("q", { dir: "auto" }, oneLine((finding?.text ?? text).trim())), ...tabs, close);
  const found = finding && (kind === "fillings" ? fillingList(finding, canBranch) : sourceList(shown));
  return [header, make("div", { class: "answer" }, ...(found || [])), statusLine(shown, canAsk, canBranch)];
}

function control(name, attributes, ...children) {
  return make("button", { type: "button", "data-control": name, ...attributes }, ...children);
}

function fillingList({ rows }, canBranch) {
  const areAllSpaced = rows.every(({ text }) => text.startsWith(" ")); // otherwise the space may be all that tells two apart
  const item = ({ text, probability, is_chosen: isChosen }, place) => {
    const label = oneLine(areAllSpaced ? text.slice(1) : text).replace(/^ /, "␣");
    const attributes = { style: probability !== null && `--p:${probability}`, "aria-current": isChosen && "true" };
    const parts = [
      make("span", { dir: "auto" }, label || "(the end)"),
      make("b", {}, probabilityText(probability === null ? null : Math.log(probability))),
    ];
    const row = canBranch && text ? control(`filling-${place}`, { ...attributes, "data-filling": place }, ...parts) : make("div", attributes, ...parts);
    return make("li", {}, row);
  };
  return [make("ol", { class: "fillings" }, ...rows.map(item))];
}

function bitsText({ bits, is_estimate: isEstimate }) {
  return `${isEstimate ? "≈ " : ""}${bits < 0 ? "−" : "+"}${Math.abs(bits).toFixed(isEstimate ? 1 : 2)} bits`;
}

function insteadText({ instead }) {
  return instead !== null && `Without it: ${instead.trim() ? `“${oneLine(instead.trim())}”` : "the text ends here"}`;
}

function sourceList({ finding, isBusy, pointed, showsAll }) {
  const { sources, remark } = finding;
  const item = (source) =>
    make(
      "li",
      {},
      control(
        `source-${source.start}`,
        { "data-source": source.start },
        make("b", { class: shadeOf(source) }, bitsText(source)),
        make("span", { class: "sentence", dir: "auto" }, make("small", {}, SPEAKERS[source.role]), " ", source.text || LEFT_OUT),
        source.instead !== null && make("span", { class: "instead", dir: "auto" }, insteadText(source)),
      ),
    );
  const strong = sources.filter((source, place) => Math.abs(source.bits) >= LEAST_LISTED_BITS || (!place && (isBusy || !remark)));
  const all = make(
    "details",
    { open: showsAll && "" },
    make("summary", { "data-control": "all" }, `All sentences (${sources.length.toLocaleString("en")})`),
    ...(showsAll ? wholeContext(sources, pointed) : []),
  );
  return [
    !isBusy && remark && make("p", { class: "verdict" }, remark),
    strong.length > 0 && make("ol", { class: "sources" }, ...strong.slice(0, MOST_LISTED).map(item)),
    sources.length > 0 && all,
  ].filter(Boolean);
}

/** A paragraph for each speaker's turn. */
function wholeContext(sources, pointed) {
  const paragraphs = [];
  let role = null;
  for (const source of sources.toSorted((a, b) => a.start - b.start)) {
    if (source.role !== role) paragraphs.push(make("p", { dir: "auto" }, make("small", {}, SPEAKERS[source.role])));
    role = source.role;
    const classes = [shadeOf(source), source.start === pointed && "pointed"].filter(Boolean).join(" ");
    const attributes = { class: classes, tabindex: 0, "data-control": `sentence-${source.start}`, "data-sentence": source.start };
    paragraphs.at(-1).append(" ", make("span", attributes, source.text || LEFT_OUT));
  }
  return paragraphs;
}

/** Always one line, so that the card keeps its height while the pointer moves. */
function statusLine({ kind, finding, isBusy, stage, share, error, needs, pointed }, canAsk, canBranch) {
  const line = (...children) => make("div", { class: "status" }, ...children);
  const words = (...children) => make("span", {}, ...children);
  if (error) return line(make("p", { class: "note" }, error));
  if (needs) return line(make("p", { class: "note" }, `This needs ${needs}, which isn't loaded. `, control("load", {}, "Load it")));
  const source = finding?.sources?.find(({ start }) => start === pointed);
  const figure = source && words(make("b", {}, bitsText(source)), " ", insteadText(source));
  if (isBusy) return line(figure ?? words(stage ?? "Working…"), make("progress", { value: share, "aria-label": "Progress" }), control("stop", {}, "Stop"));
  if (!finding) return line(words("Stopped."));
  if (kind === "fillings") return line(make("p", {}, finding.remark, canBranch && " Choose one to branch."));
  const hint = make("span", { class: "if-room" }, ` Point at a sentence for its ${canAsk ? "exact " : ""}figure.`);
  return line(figure ?? (finding.sources.length > 0 && words("Blue is for it, and orange against.", hint)));
}
