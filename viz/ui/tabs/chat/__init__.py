"""The Chat tab."""

import gradio as gr

from viz.render.assets import render
from viz.ui.page import Page, script
from viz.ui.panels import Panels
from viz.ui.parts import hinted_box, view
from viz.ui.tabs.chat.browsing import Browsing
from viz.ui.tabs.chat.replying import EXAMPLES, Replying
from viz.ui.tabs.chat.stepping import Stepping

_WELCOME = """## How sure was the model?
Each token of a reply is coloured by its probability. Point at one to see what else the model might have said, and
click an alternative to see where that would have led."""


class ChatTab:
    def __init__(self, page: Page, panels: Panels) -> None:
        with gr.Column(elem_id="chat-scroller", elem_classes="scroll"):
            transcript = view("transcript")
            with gr.Column(elem_id="welcome"):
                gr.Markdown(_WELCOME)
                page.why_not("branch")
                examples = gr.Dataset(
                    components=["html"],
                    samples=[[render("app/example.html", hint=hint, question=EXAMPLES[hint])] for hint in EXAMPLES],
                    show_label=False,
                    elem_id="examples",
                )
        reminder = gr.Button(visible=False, elem_id="system-reminder")
        box = hinted_box(
            "prompt", "Message", "Send a message", most_lines=10, submit_btn="Send", stop_btn="Stop", autofocus=True
        )
        page.remember(box)
        settings, chats = panels.settings, panels.chats

        replying = Replying(settings, box, examples)
        page.on(box.submit, replying.send, [*settings.inputs, box], view=transcript, unless_busy=True)
        page.on(examples.click, replying.example, [*settings.inputs, examples], view=transcript, unless_busy=True)
        page.stop_on(box.stop, transcript)
        for handler in (replying.edit, replying.retry, replying.branch, replying.continue_, replying.score):
            page.on_action(transcript, handler, settings.inputs)

        stepping = Stepping(settings)
        for move in (stepping.rewind, stepping.step, stepping.step_back):
            page.on_action(transcript, move, settings.inputs)
        page.on_action(transcript, stepping.choices, settings.inputs, aside=True)

        browsing = Browsing(panels)
        page.on(transcript.action("stale"), browsing.reopen, view=transcript)
        page.on(chats.listing.input, browsing.open, [chats.listing], view=transcript)
        page.on(panels.new_chat.click, browsing.new, view=transcript)
        page.on(chats.delete.click, browsing.delete, view=transcript)
        sources = [chats.pasted, chats.messages_file]
        page.on(chats.bring_in.click, browsing.bring_in, [settings.model, *sources], sources, view=transcript)
        page.on(transcript.action("list_chats"), chats.list_chats, [chats.search], chats.outputs, only_latest=True)
        for action in (browsing.switch, browsing.delete_branch):
            page.on_action(transcript, action)
        for question in (browsing.draw, browsing.overview, browsing.prompt, browsing.confirm_deleting):
            page.on_action(transcript, question, aside=True)
        page.on_action(transcript, browsing.export, [], panels.export.outputs, aside=True)

        transcript.action("sent")(None, box, box, js=script("withoutSent"))
        transcript.action("system")(None, None, settings.system, js=script("systemPrompt"))
        settings.system.change(None, settings.system, reminder, js=script("systemChanged"))
        reminder.click(None, js=script("togglePanel", "settings"))
