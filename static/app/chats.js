import { delegate, make } from "../viewer/dom.js";
import { call } from "./api.js";
import { ask, reporting } from "./feedback.js";
import { readUpload } from "./forms.js";

/** The list of saved conversations. */
export function connectChats(root, chat, panels) {
  const panel = root.querySelector("#chats");
  const search = panel.querySelector("input");
  const list = panel.querySelector("ul");

  const refresh = reporting(async () => {
    if (!panels.isOpen("chats")) return;
    const text = search.value;
    const { html } = await call("conversations/search", { text });
    if (text !== search.value) return;
    list.innerHTML = html;
    list.querySelector(`[data-conversation="${chat.conversation}"]`)?.setAttribute("aria-current", "true");
  });

  const actions = {
    async open(conversation) {
      await chat.open(conversation);
      panels.makeWay("chats");
    },
    async rename(conversation, title) {
      const input = make("input", { value: title, required: "", maxlength: 200, "aria-label": "Title" });
      if (await ask("Rename", input, "Rename")) await call("conversations/rename", { conversation, title: input.value });
      await refresh();
    },
    async delete(conversation, title) {
      if (!(await ask("Delete this chat?", `“${title}” and all its branches will be gone for good.`, "Delete"))) return;
      if (conversation === chat.conversation) await chat.open(null);
      await call("conversations/delete", { conversation });
      await refresh();
    },
  };

  async function bringIn() {
    const fields = make("div", { class: "fields" }, root.querySelector("#import-form").content.cloneNode(true));
    let isAccepted = false;
    const handlers = {
      imported: ({ system }) => chat.settings.set({ system }),
      turns: () => (isAccepted = true),
    };
    while (!isAccepted) {
      const form = await ask("Bring in a conversation", fields, "Score it");
      if (!form) return;
      const [file] = form.elements.file.files;
      const source = file ? await readUpload(file) : { text: form.elements.text.value };
      panels.makeWay("chats");
      chat.dispatchEvent(new Event("chosen"));
      chat.transcript.follow();
      await chat.work("conversations/import", { source }, handlers);
    }
  }

  search.addEventListener("input", refresh);
  panels.addEventListener("chats", refresh);
  chat.addEventListener("settled", refresh);
  root.querySelector("#import").addEventListener("click", reporting(bringIn));
  delegate(list, "click", "[data-action]", (button) => {
    const entry = button.closest("li");
    reporting(actions[button.dataset.action])(entry.dataset.conversation, entry.querySelector(".title").textContent);
  });
}
