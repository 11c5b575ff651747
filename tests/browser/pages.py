"""The app as a visitor handles it.

It waits with `wait_for`: each try of `expect` that fails describes the whole page, which takes seconds on a long one.
"""

import json

from playwright.sync_api import expect

from viz.core.settings import SETTINGS


class Viewer:
    def __init__(self, page):
        self.page = page
        self.tokens = page.locator(".tok:visible")
        self.dropdown = page.locator("[role=tooltip]")
        self.rows = self.dropdown.locator("tbody tr")

    def button(self, name, within=None):
        return (within or self.page).get_by_role("button", name=name, exact=True).last

    def hover(self, token):
        self.page.keyboard.press("Escape")
        token.hover()
        self.dropdown.wait_for()

    def display(self, label, value):
        self.page.get_by_text("Display", exact=True).click()
        control = self.page.get_by_label(label)
        control.set_checked(value) if isinstance(value, bool) else control.fill(str(value))
        self.page.keyboard.press("Escape")

    def scale(self, name):
        self.page.locator("[name=scale]").select_option(name)

    def selected_text(self, element):
        return element.evaluate("element => (getSelection().selectAllChildren(element), getSelection().toString())")


class AppPage(Viewer):
    def __init__(self, page, url=None):
        """`page` may be a frame, which has been opened already."""
        super().__init__(page)
        self.box = page.locator("#prompt textarea")
        self.system = page.locator("#system textarea")
        self.transcript = page.locator("#transcript")
        self.replies = self.transcript.locator(".assistant .message:visible")
        self.reply = self.replies.last
        self.fork = self.transcript.locator(".fork").last
        self.toast = page.locator(".toast-body").first
        self.inspector = page.locator("#inspector")
        self.pane = page.locator("[role=tabpanel]:visible")
        self.result = self.pane.locator("[id$=-result]:not(button)")
        if url:
            page.goto(url)
        self.box.wait_for()
        self.settle()

    def reload(self):
        self.page.reload()
        self.settle()

    @property
    def conversation(self):
        return self.page.url.partition("#")[2]

    def text(self, message=None):
        return "".join((message or self.reply).locator(".plain, .body .tok").all_text_contents())

    def settle(self, view=None):
        idle = (view or self.transcript).and_(self.page.locator("[aria-busy=false]"))
        idle.wait_for(state="attached", timeout=120_000)

    def doing(self, action, view=None):
        """Acts, and waits until the view has been busy and is so no more."""
        view = view or self.transcript
        view.evaluate(
            """view => { view.done = new Promise((done) => {
                const observer = new MutationObserver(() => view.ariaBusy === "false" && done());
                observer.observe(view, { attributeFilter: ["aria-busy"] });
            }) }"""
        )
        action()
        view.evaluate(
            "view => Promise.race([view.done, new Promise((_, fail) => setTimeout(fail, 120000, 'Still busy'))])"
        )

    def press(self, name, within=None):
        self.doing(self.button(name, within).click)

    def more(self, name):
        """One of the last reply's actions that are a click away."""
        opener = self.reply.locator("[data-statistics]")
        if opener.get_attribute("aria-expanded") == "false":
            opener.click()
        return self.button(name, self.reply)

    def send(self, message="Hello", wait=True):
        self.box.fill(message)
        self.doing(lambda: self.box.press("Enter")) if wait else self.box.press("Enter")

    def panel(self, name, is_open=True):
        panel = self.page.locator(f"#{name.lower()}")
        if panel.is_visible() != is_open:
            self.button(name, self.page.locator("#top")).click()
        panel.locator(".drawer-content input").first.wait_for(state="visible" if is_open else "hidden")
        return panel

    def unfold(self, label, within=None):
        fold = (within or self.pane).locator(".label-wrap", has_text=label)
        if "open" not in fold.get_attribute("class").split():
            fold.click()

    def pick(self, label, option):
        self.page.get_by_label(label, exact=True).click()
        self.page.get_by_role("option", name=option, exact=True).click()

    def set(self, model=None, system=None, **settings):
        """Fills in Settings, by the settings' names."""
        panel, status = self.panel("Settings"), self.page.locator("#status")
        self.settle(status)
        if model:
            self.doing(lambda: self.pick("Model", model), status)
        if system is not None:
            self.system.fill(system)
        for name, value in settings.items():
            if name in SETTINGS and SETTINGS[name].group:
                self.unfold(SETTINGS[name].group, panel)
            control = panel.locator(f"#setting-{name}" if name in SETTINGS else f"#{name}")
            control.locator("input, textarea").first.fill(str(value))
        self.panel("Settings", False)

    def tab(self, name):
        self.page.get_by_role("tab", name=name, exact=True).click()
        self.page.locator(f"#{name.lower()}").wait_for()
        if name != "Chat":
            self.settle(self.result)

    def start(self, name, wait=True):
        button = self.button(name, self.pane)
        self.doing(button.click, self.result) if wait else button.click()

    def score(self, text, wait=True):
        self.tab("Text")
        self.pane.get_by_label("Text", exact=True).fill(text)
        self.start("Score", wait)

    def compare(self, text, system_b):
        """The chosen model, without and with a system prompt."""
        self.tab("Compare")
        self.pane.get_by_label("Text", exact=True).fill(text)
        self.unfold("Contexts and first word")
        self.pane.get_by_label("System prompt B").fill(system_b)
        self.start("Compare")

    def audit(self):
        self.tab("Vocabulary")
        self.start("Audit")

    def download(self, button):
        with self.page.expect_download() as download:
            button.click()
        self.downloaded_name = download.value.suggested_filename
        return download.value.path()

    def export(self, *choices):
        """What the tab shows, with these parts of labels chosen."""
        is_chat = self.transcript.is_visible()
        (self.more("Export") if is_chat else self.button("Export", self.pane)).click()
        panel = self.page.locator("#export")
        panel.wait_for()  # until then it holds the last export's choices
        for choice in choices:
            panel.get_by_label(choice).first.check()
        path = self.download(self.button("Save", panel))
        panel.wait_for(state="hidden")
        return path

    def upload(self, button, path):
        with self.page.expect_file_chooser() as chooser:
            button.click()
        chooser.value.set_files(path)

    def bring_in(self, *contents, wait=True):
        """A conversation with just these words in it, the user's and the model's by turns."""
        messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(contents)]
        panel = self.panel("Chats")
        self.unfold("Bring in a conversation", panel)
        panel.get_by_label("Messages as JSON").fill(json.dumps(messages))
        self.press("Score it") if wait else self.button("Score it").click()
        expect(self.transcript.locator(".turn")).to_have_count(len(messages))
        self.panel("Chats", False)
