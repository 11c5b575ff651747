"""The part of a form that says what to work on: a text or a file, how to split it, and which columns mean what."""

from collections.abc import Sequence
from pathlib import PurePath

import gradio as gr

from viz.core.choice import Question
from viz.core.errors import InputError
from viz.readers.chats import chats_in, has_chats
from viz.readers.items import Item, columns_in, items_in, whole_item
from viz.readers.questions import pairs_in, questions_in
from viz.readers.text import Source
from viz.ui import limits
from viz.ui.job import Job
from viz.ui.page import Page

WHOLE, LINES, COLUMN, CHATS = "As one text", "Each line on its own", "A column of a table", "Chat data"
CHOICE, CHOICES, PAIRS = "A choice after this prompt", "A choice for each row of a table", "Minimal pairs in a table"
_TABLE_ENDINGS = (".csv", ".tsv", ".xlsx", ".xls", ".parquet", ".jsonl")
_NONE, _ALL_ROWS = "(none)", "(all rows)"

# For each picker of a column: its label, the ways of splitting that have it, and what it offers besides the columns.
_PICKERS = {
    "column": ("Column", [COLUMN], []),
    "context": ("Each row's context", [COLUMN], [_NONE]),
    "join": ("Join rows with the same", [COLUMN], [_NONE, _ALL_ROWS]),
    "good": ("Good sentence", [PAIRS], []),
    "bad": ("Bad sentence", [PAIRS], []),
    "answer": ("Right answer", [CHOICES], [_NONE]),
    "group": ("Accuracy by", [CHOICES, PAIRS], [_NONE]),
}


class SourceForm:
    """Its parts are laid out one by one, so that a tab can put its own between them."""

    def __init__(self, page: Page, name: str, splits: Sequence[str], placeholder: str) -> None:
        self._page, self._splits = page, splits
        self._prefix = "" if name == "text" else f"{name}-"
        self.text = gr.Textbox(
            label="Text", placeholder=placeholder, show_label=False, lines=4, max_lines=12, elem_id=f"{name}-text"
        )
        self.file = gr.File(label="A text file", show_label=False, elem_id=f"{name}-file")
        page.remember(self.text)

    def add_details(self, pickers: Sequence[str] = tuple(_PICKERS)) -> None:
        """What some ways of splitting need besides."""
        with gr.Row(elem_classes="pair", visible=False) as self._asking:
            self._prompt = gr.Textbox(label="Prompt", lines=2, elem_id=f"{self._prefix}question")
            self._options = gr.Textbox(label="Options, one a line", lines=2, elem_id=f"{self._prefix}options")
        with gr.Row(elem_classes="pair", visible=False) as self._picking:
            self._pickers = {
                name: gr.Dropdown([], label=_PICKERS[name][0], allow_custom_value=True, elem_id=self._prefix + name)
                for name in pickers
            }

    def add_split(self) -> None:
        self.split = gr.Dropdown(
            self._splits, label="What to score", show_label=False, filterable=False, elem_id=f"{self._prefix}split"
        )
        self.inputs = [self.text, self.file, self.split, self._prompt, self._options, *self._pickers.values()]
        outputs = [self.split, self._asking, self._prompt, self._picking, *self._pickers.values()]
        self._page.on([self.file.upload, self.file.clear], self._suit_file, self.inputs, outputs)
        self._page.on([self.split.input, self.text.blur], self._offer_columns, self.inputs, outputs)

    def _suit_file(self, job: Job) -> None:
        upload, split = job.inputs[self.file], job.inputs[self.split]
        if upload and has_chats(self._source(job)):
            split = CHATS
        elif upload and PurePath(upload.get("orig_name") or "").suffix.lower() in _TABLE_ENDINGS:
            split = split if split in (CHOICES, PAIRS) else COLUMN
        else:
            split = split if split in (LINES, CHOICE) else WHOLE
        job.outputs[self.split] = split
        job.inputs = {**job.inputs, self.split: split}
        self._offer_columns(job)

    def _offer_columns(self, job: Job) -> None:
        split = job.inputs[self.split]
        is_table = split in (COLUMN, CHOICES, PAIRS)
        job.outputs[self._asking] = gr.update(visible=split in (CHOICE, CHOICES))
        job.outputs[self._picking] = gr.update(visible=is_table)
        has_source = job.inputs[self.file] or job.text(self.text, limits.MAX_REQUEST_BYTES).strip()
        columns = columns_in(self._source(job)) if is_table and has_source else []
        names = " ".join(f"{{{column}}}" for column in columns[:8])
        job.outputs[self._prompt] = gr.update(visible=split == CHOICES, placeholder=f"It can hold a row's {names}")
        for name, picker in self._pickers.items():
            _, splits, others = _PICKERS[name]
            likely = [*others, *(one for one in columns if len(columns) == 1 or one.endswith(name)), None]
            chosen = job.inputs[picker] if job.inputs[picker] in [*others, *columns] else likely[0]
            job.outputs[picker] = gr.update(visible=split in splits, choices=[*others, *columns], value=chosen)

    def _source(self, job: Job) -> Source:
        return job.source(self.file, self.text)

    def subject(self, job: Job) -> str:
        """The file's name, or the text."""
        upload = job.inputs[self.file]
        return str(upload.get("orig_name") or "" if upload else job.inputs[self.text])

    def picked(self, job: Job, name: str) -> str | None:
        _, splits, optional = _PICKERS[name]
        if name not in self._pickers or job.inputs[self.split] not in splits:
            return None
        chosen = job.text(self._pickers[name], 1000)
        if not chosen and not optional:
            raise InputError(f"Choose which column to score: {', '.join(columns_in(self._source(job))[:20])}.")
        return None if chosen in ("", _NONE) else chosen

    def items(self, job: Job) -> list[Item | InputError]:
        source, split = self._source(job), job.inputs[self.split]
        if split in (LINES, COLUMN):
            join = self.picked(job, "join")
            join_by = None if join is None else [] if join == _ALL_ROWS else [join]
            return [*items_in(source, self.picked(job, "column"), self.picked(job, "context"), join_by)]
        return chats_in(source) if split == CHATS or has_chats(source) else [whole_item(source)]

    def questions(self, job: Job) -> list[Question | InputError]:
        source, split, group = self._source(job), job.inputs[self.split], self.picked(job, "group")
        if split == PAIRS:
            return pairs_in(source, self.picked(job, "good") or "", self.picked(job, "bad") or "", group)
        options = [line for line in job.text(self._options, 10_000).split("\n") if line.strip()]
        if split == CHOICE:
            return [Question(source.text, options)]
        return questions_in(source, job.text(self._prompt, 10_000), options, self.picked(job, "answer"), group)
