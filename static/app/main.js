import { Viewer } from "../viewer/viewer.js";
import { Chat } from "./chat.js";
import { connectChats } from "./chats.js";
import { notify, reporting } from "./feedback.js";
import { Inspector } from "./inspector.js";
import { Panels } from "./panels.js";
import { Settings } from "./settings.js";
import { run } from "./work.js";

const DISPLAY_KEY = "tokenhue-display";

export function start(root, applySettingsToForm) {
  const settings = new Settings(JSON.parse(root.dataset.config), applySettingsToForm);
  const panels = new Panels(root);
  const isReply = (passage) => Boolean(passage.root.closest(".turn.assistant"));
  const actions = {
    canBranch: isReply,
    canStep: isReply,
    branch: (passage, index, { id, text }) => chat.branch(passage, index, text ?? id),
    stepFrom: (passage, index) => chat.stepFrom(passage, index),
    inspect: (passage, index, options) => inspector.open(passage, index, options),
  };
  rememberDisplay(root.querySelector(".toolbar"));
  const viewer = new Viewer(root, actions);
  const chat = new Chat(root, viewer, settings);
  const inspector = new Inspector(root, viewer, panels, actions);
  connectChats(root, chat, panels);
  chat.addEventListener("turns", () => inspector.refresh());
  root.querySelector("#new-chat").addEventListener("click", async () => {
    notify(null);
    await chat.open(null);
    chat.box.focus();
  });
  // Gradio's form lies outside the shell, and before it in the order of Tab.
  panels.addEventListener("settings", () => {
    if (panels.isOpen("settings")) document.querySelector("#settings textarea").focus({ preventScroll: true });
  });

  const loadModel = reporting(() => {
    const label = root.querySelector("#model-name");
    const { model } = settings;
    label.textContent = model;
    notify(null);
    const loaded = ({ arithmetic }) => {
      if (model === settings.model) label.textContent = [model, arithmetic].filter(Boolean).join(" · ");
    };
    return run("control/load", { model }, { loaded });
  });
  settings.addEventListener("model", loadModel);
  loadModel();
  root.hidden = false;
  chat.box.focus();
  if (location.hash) reporting(() => chat.open(location.hash.slice(1)))();
}

function rememberDisplay(toolbar) {
  const valueOf = (control) => (control.type === "checkbox" ? "checked" : "value");
  const saved = JSON.parse(localStorage.getItem(DISPLAY_KEY)) ?? {};
  for (const control of toolbar.elements) control[valueOf(control)] = saved[control.name] ?? control[valueOf(control)];
  toolbar.addEventListener("input", () => {
    const entries = [...toolbar.elements].map((control) => [control.name, control[valueOf(control)]]);
    localStorage.setItem(DISPLAY_KEY, JSON.stringify(Object.fromEntries(entries)));
  });
}
