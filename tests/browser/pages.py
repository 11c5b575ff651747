"""The app as a visitor handles it."""

import json

from playwright.sync_api import expect

SETTING_KEYS = {"Length_limit": "max_tokens", "Replies_at_once": "count", "System_prompt": "system"}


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
        expect(self.dropdown).to_be_visible()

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
    def __init__(self, page, url):
        super().__init__(page)
        self.box = page.locator("#prompt textarea")
        self.transcript = page.locator("#transcript")
        self.replies = self.transcript.locator(".assistant .message:visible")
        self.reply = self.replies.last
        self.notice = page.locator("#notice")
        self.dialog = page.locator("dialog")
        self.inspector = page.locator("#inspector")
        self.pane = page.locator(".pane:visible")
        self.result = self.pane.locator(".result")
        page.goto(url)
        self.box.wait_for()

    @property
    def conversation(self):
        return self.page.url.partition("#")[2]

    def text(self, message=None):
        return json.loads((message or self.reply).get_attribute("data-text"))

    def settle(self):
        expect(self.transcript).to_have_attribute("aria-busy", "false", timeout=120_000)

    def press(self, name, within=None):
        self.button(name, within).click()
        self.settle()

    def send(self, message="Hello", wait=True):
        self.box.fill(message)
        self.box.press("Enter")
        if wait:
            self.settle()

    def set(self, **values):
        """Fills in the settings form. `Top_p` is the control labelled "Top-p"."""
        self.button("Settings").click()
        for name, value in values.items():
            label, form = name.replace("_", "-" if name.endswith(("_p", "_k")) else " "), self.page.locator("#settings")
            control = form.get_by_label(label if isinstance(value, str) else f"number input for {label}").first
            control.fill(str(value))
            if name == "Model":
                control.press("Enter")
            saved = "([key, value]) => JSON.parse(sessionStorage['tokenhue-settings'] ?? '{}').values?.[key] === value"
            self.page.wait_for_function(saved, arg=[SETTING_KEYS.get(name, name.lower()), value])
        self.button("Settings").click()

    def start(self, name, wait=True):
        self.button(name, self.pane).click()
        if wait:
            expect(self.pane.locator(".result[aria-busy=false] > *").first).to_be_attached(timeout=300_000)

    def score(self, text, wait=True):
        self.button("Text").click()
        self.pane.get_by_label("Text", exact=True).fill(text)
        self.start("Score", wait)

    def compare(self, text, system_b):
        """The chosen model, without and with a system prompt."""
        self.button("Compare").click()
        self.pane.get_by_label("Text", exact=True).fill(text)
        self.pane.get_by_label("Model B").select_option(self.pane.get_by_label("Model A").input_value())
        self.pane.get_by_text("Contexts and first word").click()
        self.pane.get_by_label("System prompt B").fill(system_b)
        self.start("Compare")

    def audit(self):
        self.button("Vocabulary").click()
        self.start("Audit")

    def download(self, name):
        with self.page.expect_download() as download:
            self.button(name).click()
        return download.value.path()

    def export(self, choice, button="Export"):
        self.button(button).click()
        self.dialog.locator("[name=choice]").select_option(choice)
        return self.download("Save")

    def bring_in(self, *contents):
        """A conversation with just these words in it, the user's and the model's by turns."""
        messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(contents)]
        self.button("Chats").click()
        self.button("Bring in a conversation…").click()
        self.dialog.locator("textarea").fill(json.dumps(messages))
        self.button("Score it").click()
        expect(self.transcript.locator(".turn")).to_have_count(len(messages))
        self.settle()
        if self.page.locator("#chats").is_visible():
            self.button("Chats").click()
