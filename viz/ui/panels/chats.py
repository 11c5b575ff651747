"""The list of saved conversations, and the ways to bring one in."""

import gradio as gr

from viz.core.conversation import Conversation
from viz.core.errors import InputError
from viz.core.results import results_in
from viz.readers.saved import parse
from viz.ui import limits
from viz.ui.job import Job
from viz.ui.page import Page, ask_first
from viz.ui.parts import hinted_box
from viz.ui.results import title_for

_LISTED = 200
_EXAMPLE = '[{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello!"}]'


class ChatsPanel:
    """The Chat tab opens what is picked here."""

    def __init__(self, page: Page) -> None:
        with page.sidebar("chats", 290, "left"):
            self.search = hinted_box("search", "Search chats", "Search chats")
            self.listing = gr.Radio([], label="Saved chats", show_label=False, elem_id="saved-chats")
            with gr.Row(elem_id="this-chat", visible=False) as self._this_chat:
                self._title = gr.Textbox(label="Title", show_label=False, max_lines=1, elem_id="title")
                rename, delete = gr.Button("Rename"), gr.Button("Delete")
            with gr.Row(elem_id="confirm", visible=False) as self._confirmation:
                gr.Markdown("This chat and all its branches will be gone.")
                self.delete = gr.Button("Delete for good", variant="primary")
                keep = gr.Button("Keep it")
            with gr.Accordion("Bring in a conversation", open=False, elem_id="import"):
                self.pasted = gr.Textbox(
                    label="Messages as JSON",
                    info="An OpenAI-style `messages` list. Its replies are scored, and can be branched.",
                    placeholder=_EXAMPLE,
                    lines=4,
                    max_lines=4,
                    elem_id="messages",
                )
                self.messages_file = gr.File(label="A JSON file", show_label=False, elem_id="messages-file")
                self.bring_in = gr.Button("Score it", variant="primary")
            saved_file_button(page, "open-saved")
        self.outputs = [self.listing, self._this_chat, self._title, self._confirmation]
        page.on(self.search.change, self.list_chats, [self.search], self.outputs, only_latest=True)
        page.on([rename.click, self._title.submit], self._rename, [self.search, self._title], self.outputs)
        ask_first(delete, keep, self._this_chat, self._confirmation)

    def list_chats(self, job: Job) -> None:
        text = job.text(self.search, 500)
        found = job.services.library.search(job.visitor, text, _LISTED)
        values = {entry.id: f"{entry.id}/{entry.turn or ''}" for entry in found}
        current = next((entry for entry in found if entry.id == job.state.conversation), None)
        if found:
            remark = "Search to reach older chats." if len(found) >= _LISTED else ""
        else:
            remark = "Nothing matches." if text else "Your chats are saved here."
        job.outputs[self.listing] = gr.update(
            choices=[(entry.title or "Untitled", values[entry.id]) for entry in found],
            value=values[current.id] if current and not text else None,  # so that a click can lead to the match
            info=remark,
        )
        job.outputs[self._this_chat] = gr.update(visible=bool(current))
        job.outputs[self._title] = current.title if current else ""
        job.outputs[self._confirmation] = gr.update(visible=False)

    def _rename(self, job: Job) -> None:
        if not (title := job.text(self._title, 200).strip()):
            raise InputError("Type a title first.")
        job.services.library.rename(job.services.library.open(job.visitor, job.state.conversation or ""), title)
        self.list_chats(job)


def saved_file_button(page: Page, name: str) -> None:
    button = gr.UploadButton("Open a saved file…", elem_id=name)

    def open_saved(job: Job) -> None:
        """A JSON export, or a saved API response. The tab that it belongs in is told to show it."""
        job.take_slot()
        limit = limits.MAX_OPENED_BYTES if job.is_owner else limits.MAX_OPENED_BYTES_SHARED
        source = job.source(button, limit=limit)
        document = parse(source.text, source.name, source.notes)
        job.check_room()
        if isinstance(document, Conversation):
            document.owner = job.visitor
            job.services.library.save(document, *document.turns.values())
            job.announce(conversation=document.id, leaf=None, opened="chat")
        else:
            result = job.services.results.add(job.visitor, title_for(source.name), list(results_in(document)))
            job.announce(**{f"{result.tab}_result": result.key}, opened=result.tab)

    page.on(button.upload, open_saved, [button], aside=page.status)
