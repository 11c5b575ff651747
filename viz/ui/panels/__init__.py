"""The sidebars, which all tabs share."""

import gradio as gr

from viz.ui.page import Page, script
from viz.ui.panels.chats import ChatsPanel
from viz.ui.panels.export import ExportPanel
from viz.ui.panels.inspector import InspectorPanel
from viz.ui.panels.settings import SettingsPanel


class Panels:
    def __init__(self, page: Page, new_chat: gr.Button) -> None:
        self._page, self.new_chat = page, new_chat
        self.chats = ChatsPanel(page)
        self.settings = SettingsPanel(page)
        self.inspector = InspectorPanel(page, self.settings)
        self.export = ExportPanel(page)

    def connect(self) -> None:
        """Once the tabs are there."""
        self.settings.connect()
        sidebars = self._page.sidebars
        names, outputs = [sidebar.elem_id for sidebar in sidebars], [*sidebars, *sidebars.values()]
        self._page.status.action("show_panels")(None, None, outputs, js=script("panelUpdates", names))
        for sidebar in sidebars:
            sidebar.collapse(None, js=script("closePanel", sidebar.elem_id))
