import { Viewer } from "../viewer/viewer.js";
import { Chat } from "./chat.js";
import { connectChats } from "./chats.js";
import { connectOpening } from "./exports.js";
import { notify, reporting } from "./feedback.js";
import { fillIn, valuesOf } from "./forms.js";
import { Inspector } from "./inspector.js";
import { connectModel } from "./model.js";
import { Panels } from "./panels.js";
import { CompareTab, TextTab } from "./scoring.js";
import { Settings } from "./settings.js";
import { Tabs } from "./tabs.js";
import { VocabularyTab } from "./vocabulary.js";

const DISPLAY_KEY = "tokenhue-display";

export function start(root, applySettingsToForm) {
  const settings = new Settings(JSON.parse(root.dataset.config), applySettingsToForm);
  const panels = new Panels(root);
  const isReply = (passage) => Boolean(passage.root.closest(".turn.assistant"));
  const actions = {
    canBranch: (passage) => !settings.lacks.branch && (isReply(passage) || text.canBranch(passage)),
    canStep: (passage) => !settings.lacks.logits && isReply(passage),
    branch: (passage, index, choice) => (isReply(passage) ? chat : text).branch(passage, index, choice),
    stepFrom: (passage, index) => chat.stepFrom(passage, index),
    inspect(passage, index, options) {
      chat.transcript.follow(false); // the panel narrows the chat, and the token must stay in sight
      inspector.open(passage, index, options);
    },
  };
  rememberDisplay(root.querySelector(".toolbar"));
  const viewer = new Viewer(root, { actions });
  const tabs = new Tabs(root, viewer);
  const chat = new Chat(root, viewer, settings);
  const text = new TextTab(root, viewer, settings);
  const compare = new CompareTab(root, viewer, settings);
  const inspector = new Inspector(root, viewer, panels, actions);
  new VocabularyTab(root, settings);
  connectChats(root, chat, panels);
  connectModel(root, settings);
  connectOpening(root, {
    conversation: reporting(({ id }) => chat.open(id)),
    result(result) {
      panels.toggle("chats", false);
      tabs.show(result.tab);
      ({ text, compare })[result.tab].show(result);
    },
  });

  for (const pane of [chat, text, compare]) pane.addEventListener("changed", () => inspector.refresh());
  chat.addEventListener("chosen", () => tabs.show("chat"));
  tabs.addEventListener("change", () => panels.toggle("inspector", false));
  root.querySelector("#new-chat").addEventListener("click", async () => {
    notify(null);
    await chat.open(null);
    chat.box.focus();
  });
  // Gradio's form lies outside the shell, and before it in the order of Tab.
  panels.addEventListener("settings", () => {
    if (panels.isOpen("settings")) document.querySelector("#settings textarea").focus({ preventScroll: true });
  });
  root.hidden = false;
  chat.box.focus();
  addEventListener("hashchange", reporting(() => chat.open(location.hash.slice(1) || null)));
  if (location.hash) reporting(() => chat.open(location.hash.slice(1), { quietly: true }))();
}

function rememberDisplay(toolbar) {
  fillIn(toolbar, JSON.parse(localStorage.getItem(DISPLAY_KEY)));
  toolbar.addEventListener("input", () => localStorage.setItem(DISPLAY_KEY, JSON.stringify(valuesOf(toolbar))));
}
