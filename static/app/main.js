/* What joins the token views to Gradio's components. Events' `js` calls the functions of `window.tokenhue`. */
import "../component/view.js";
import { delegate, make } from "../viewer/dom.js";
import { forgetMemory, loadMemory, memory, rememberDisplay, saveMemory } from "./memory.js";
import { Panels } from "./panels.js";
import { Pin } from "./pinning.js";
import { Transcript } from "./transcript.js";
import { Questions } from "./why.js";

const PAGE_FIELDS = ["conversation", "leaf", "text_result", "compare_result"];
const RESULT_VIEWS = { chat: "transcript", text: "text-result", compare: "compare-result" };
// A double click on one of these counts once. Buttons that step are meant to be pressed fast.
const STARTS_WORK = ":is(.primary, .link, .gallery-item, #own-text button, [data-action], [data-choice]):not(.stepper *, .stepping:not(.first-step) *)";

const views = {}; // by elem_id
const busy = {}; // how many events are drawing in each
const panels = new Panels();
const pin = new Pin(views, panels);
const questions = new Questions(views);
let transcript, toolbar;
let tab = "chat";
let sent = "";
let branchSystem = ""; // the system prompt of the branch on show
let unsupported = [];
let isRecalled = false;
let needsRedraw = false;
let requestInProgress = null;
const { promise: ready, resolve: markReady } = Promise.withResolvers();

const update = (properties) => ({ __type__: "update", ...properties });
const chatKey = () => memory.page.conversation ?? "";

function setBusy(name, change) {
  busy[name] = (busy[name] ?? 0) + change;
  const element = document.getElementById(name);
  element.ariaBusy = busy[name] > 0;
  // Not a class: one of Gradio's rules makes any change of class restyle all that lies inside, every token included.
  if (name !== "attempts") element.closest("[role=tabpanel]")?.toggleAttribute("data-busy", busy[name] > 0);
}

function showTab(name) {
  tab = name;
  views.status.trigger("show_tab", {});
}

function listChats() {
  if (panels.has("chats")) views.transcript.trigger("list_chats", {});
}

/** Under new Display options. That would stop a reply, so it waits for one to end. */
function redraw() {
  needsRedraw = busy.transcript > 0;
  if (!needsRedraw) views.transcript.trigger(toolbar.elements.own.checked ? "score" : "stale", {});
}

function goTo(conversation) {
  Object.assign(memory.page, { conversation, leaf: null });
  transcript.follow();
  views.transcript.trigger("stale", {});
}

function hear(view, data) {
  if (data.report) return questions.hear(data.report);
  for (const name of PAGE_FIELDS) if (name in data) memory.page[name] = data[name];
  if ("conversation" in data) history.replaceState(null, "", Object.assign(new URL(location), { hash: chatKey() }));
  if ("sent" in data) {
    sent = data.sent;
    if (chatKey()) delete memory.systems[chatKey()]; // the new branch has it now
    transcript.follow();
    view.viewer.why.close();
    view.trigger("sent", {});
  }
  if ("system" in data) {
    branchSystem = data.system;
    view.trigger("system", {});
  }
  if (data.panel) panels.toggle(data.panel, true);
  if (data.follow) setTimeout(() => view.content.scrollIntoView({ block: "end" }), 200);
  if (data.opened) views[RESULT_VIEWS[data.opened]]?.trigger("stale", {});
  if (data.opened || data.opened_by_hand) {
    showTab(data.opened ?? "chat");
    panels.makeWay("chats");
    transcript.reveal(data.match);
    if (!chatKey()) document.querySelector("#prompt textarea").focus();
    else if (data.opened_by_hand && toolbar.elements.own.checked) redraw(); // which scores the messages
  }
  if (data.unsupported) {
    unsupported = data.unsupported;
    document.body.dataset.unsupported = unsupported.join(" ");
  }
  saveMemory();
}

/** Enter, pressed twice or held down, starts one reply. */
function withoutRepeats(trigger) {
  return (name, data) => {
    if (["edit", "retry", "branch", "continue"].includes(name)) {
      const request = JSON.stringify([name, data]);
      if (request === requestInProgress) return;
      requestInProgress = request;
    }
    trigger(name, data);
  };
}

function connect(view) {
  const name = view.root.closest(".block").id;
  views[name] = view;
  if (Object.values(RESULT_VIEWS).includes(name)) {
    const { canBranch } = view.actions;
    view.actions.canBranch = (passage) => canBranch(passage) && !unsupported.includes("branch") && !passage.root.closest(".turn:not(.assistant)");
    view.actions.inspect = (...at) => {
      transcript.follow(false); // the panel narrows the chat, and the token must stay in sight
      pin.set(view, ...at);
    };
  }
  if (name === RESULT_VIEWS.chat || name === RESULT_VIEWS.text) {
    view.actions.ask = (...question) => {
      if (question[0] !== "look_ahead") transcript.follow(false);
      return questions.ask(...question);
    };
    // On a server it costs money, so there it has a switch of its own.
    view.actions.looksAhead = () => !unsupported.includes("branch") && toolbar.elements[unsupported.includes("logits") ? "ahead_on_server" : "ahead"].checked;
  }
  if (name === "transcript") {
    transcript = new Transcript(view);
    view.trigger = withoutRepeats(view.trigger);
  }
  if (name.endsWith("-result")) view.trigger("stale", {}); // Gradio builds a tab when it is first shown
  if (name === "inspection") pin.inspect(); // and a panel, likewise
  if (views.transcript && views.status) markReady();
}

function start() {
  toolbar = views.transcript.viewer.toolbar;
  rememberDisplay(toolbar);
  for (const name of ["raw", "own"]) toolbar.elements[name].addEventListener("input", redraw);
  panels.addEventListener("change", () => {
    views.status.trigger("show_panels", {});
    listChats();
  });
  addEventListener("hashchange", () => goTo(location.hash.slice(1) || null));
  // Gradio pads the page for its sidebars with :has(), which would restyle every token for each new one.
  document.querySelector(".sidebar-parent")?.classList.remove("sidebar-parent");
  Object.assign(views.transcript.content, { role: "log", ariaLabel: "Conversation" });
  for (const sidebar of document.querySelectorAll(".drawer")) {
    Object.assign(sidebar, { role: "complementary", ariaLabel: sidebar.id });
    sidebar.querySelector(".toggle-button").ariaLabel = `Close ${sidebar.id}`;
  }
}

document.addEventListener("view:ready", ({ detail }) => connect(detail.view));
document.addEventListener("view:announce", ({ detail }) => hear(detail.view, detail.data));
document.addEventListener("view:change", ({ detail }) => {
  if (detail.view === views.transcript) transcript.changed(detail);
  if (detail.view === views["compare-result"] && tab === "compare") detail.view.offerDifference();
  const { root } = detail.view;
  const isBelowTheFold = detail.patch.type === "replace" && root.getBoundingClientRect().top > innerHeight - 80;
  if (isBelowTheFold && root.closest("[id$=-result]")) root.scrollIntoView({ block: "start" });
  if (detail.view === views.attempts && detail.patch.html) root.scrollIntoView({ block: "nearest" });
  pin.refresh(detail.view);
});
addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !event.defaultPrevented && !event.target.ariaExpanded) panels.closeLast();
});
addEventListener("click", (event) => event.detail > 1 && event.target.closest(STARTS_WORK) && event.stopPropagation(), true);
delegate(document, "click", "[data-dismiss]", (button) => {
  views.transcript.viewer.focusQuietly(button.closest(".message")?.querySelector(".body, [data-edit]"));
  button.closest("[data-slot]").replaceChildren();
});
delegate(document, "click", "[data-sign-out]", forgetMemory);
delegate(document, "click", "[data-choice]", ({ dataset }) => pin.act("branch", JSON.parse(dataset.choice)));
delegate(document, "click", "[data-ban]", ({ dataset }) => views.inspection.trigger("ban", { token: Number(dataset.ban) }));

window.tokenhue = {
  /** Before each event goes to the server: its first input becomes what this tab has on show. */
  begin(view, _, ...inputs) {
    if (view) setBusy(view, 1);
    const display = { markdown: !toolbar?.elements.raw.checked, colour_own: Boolean(toolbar?.elements.own.checked) };
    return [JSON.stringify({ ...memory.page, ...display }), ...inputs];
  },
  end(view) {
    setBusy(view, -1);
    setTimeout(() => busy[view] || views[view]?.dropLog()); // by then Gradio has handed the view its last value
    if (view !== "transcript") return;
    if (!busy.transcript) requestInProgress = null;
    if (needsRedraw) redraw();
    if (!document.activeElement.closest("#title")) listChats(); // it would put back the old title
  },

  /** Fields that were filled in for another app, or for other models, start afresh. */
  async recall(names, models, ...values) {
    await ready;
    loadMemory(window.gradio_config.username ?? null);
    if (JSON.stringify(memory.models) !== JSON.stringify(models)) Object.assign(memory, { models, fields: {} });
    const conversation = location.hash.slice(1) || null;
    if (conversation !== memory.page.conversation) Object.assign(memory.page, { conversation, leaf: null });
    const typed = document.querySelector("#prompt textarea").value; // while the page was starting
    if (typed) memory.fields.prompt = (memory.fields.prompt ?? "") + typed;
    isRecalled = true;
    start();
    return names.map((name, place) => (name in memory.fields && memory.fields[name] !== values[place] ? memory.fields[name] : update({})));
  },
  loaded() {
    views.status.trigger("loaded", {});
    views.transcript.trigger("stale", {});
  },
  remember(names, ...values) {
    if (!isRecalled) return;
    names.forEach((name, place) => (memory.fields[name] = values[place]));
    saveMemory();
  },

  /** What was typed after Enter stays in the box. */
  withoutSent: (text) => (text.startsWith(sent) ? text.slice(sent.length) : text),
  /** One that was typed, and not used yet, stays with its chat. Otherwise it is that of the branch on show. */
  systemPrompt: () => memory.systems[chatKey()] ?? branchSystem,
  systemChanged(text) {
    if (isRecalled && text !== this.systemPrompt()) {
      memory.systems[chatKey()] = text;
      saveMemory();
    }
    return update({ visible: Boolean(text), value: `System prompt: ${text.slice(0, 300)}` });
  },

  togglePanel: (name) => panels.toggle(name),
  closePanel: (name) => panels.toggle(name, false),
  /** For the sidebars, and then for their contents. Told again that it is visible, a column would show all that it hides. */
  panelUpdates(names) {
    const isUnbuilt = (name) => !document.querySelector(`#${name} .drawer-content`);
    return [
      ...names.map((name) => update({ open: panels.has(name) })),
      ...names.map((name) => update(panels.has(name) && isUnbuilt(name) ? { visible: true } : {})),
    ];
  },
  showing: (flags) => flags.map((visible) => update({ visible })),
  wantedTab: () => update({ selected: tab }),
  tabShown(name) {
    tab = document.body.dataset.tab = name;
    panels.toggle("inspector", false);
    if (name === "vocabulary") views["vocabulary-result"]?.trigger("stale", {}); // the model may have changed
    views["compare-result"]?.offerDifference(name === "compare" ? undefined : false);
  },

  movePin: (by) => pin.move(by),
  stepFromPin: () => pin.act("rewind"),
  branchFromPin(text) {
    if (text) pin.act("branch", { force: text });
  },
  download(file) {
    if (file) make("a", { href: file.url, download: file.orig_name }).click();
    panels.toggle("export", false);
  },
};
