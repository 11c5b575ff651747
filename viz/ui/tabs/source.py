"""The part of a form that says what to work on: a text or a file, how to split it, and which columns mean what."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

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
from viz.ui.parts import hinted_box

WHOLE, LINES, COLUMN, CHATS = "As one text", "Each line on its own", "A column of a table", "Chat data"
CHOICE, CHOICES, PAIRS = "A choice after this prompt", "A choice for each row of a table", "Minimal pairs in a table"
_TABLE_ENDINGS = (".csv", ".tsv", ".xlsx", ".xls", ".parquet", ".jsonl")
_NONE, _ALL_ROWS = "(none)", "(all rows)"


class _Picker(NamedTuple):
    """A list of a table's columns."""

    label: str
    splits: list[str]  # that have it
    others: list[str]  # what it offers besides the columns
    endings: tuple[str, ...] = ()  # a column whose name ends in one of these words is chosen at first

    def default(self, columns: list[str]) -> str | None:
        likely = [column for column in columns if len(columns) == 1 or column.lower().split("_")[-1] in self.endings]
        return next(iter(self.others + likely), None)


_PICKERS = {
    "column": _Picker("Column", [COLUMN], [], ("text", "sentence", "word")),
    "context": _Picker("Each row's context", [COLUMN], [_NONE]),
    "join": _Picker("Join rows with the same", [COLUMN], [_NONE, _ALL_ROWS]),
    "good": _Picker("Good sentence", [PAIRS], [], ("good",)),
    "bad": _Picker("Bad sentence", [PAIRS], [], ("bad",)),
    "answer": _Picker("Right answer", [CHOICES], [_NONE]),
    "group": _Picker("Accuracy by", [CHOICES, PAIRS], [_NONE]),
}


class SourceForm:
    def __init__(self, page: Page, name: str, splits: Sequence[str], placeholder: str, without: str = "") -> None:
        prefix = "" if name == "text" else f"{name}-"
        self.text = page.remember(hinted_box(f"{name}-text", "Text", placeholder, lines=4, most_lines=12))
        with gr.Row(elem_classes="pair"):
            self.file = gr.File(label="A text file", show_label=False, elem_id=f"{name}-file")
            self.split = gr.Dropdown(
                splits, label="What to score", show_label=False, filterable=False, elem_id=f"{prefix}split"
            )
        with gr.Row(elem_classes="pair", visible=False) as self._asking:
            self._prompt = gr.Textbox(label="Prompt", lines=2, elem_id=f"{prefix}question")
            self._options = gr.Textbox(label="Options, one a line", lines=2, elem_id=f"{prefix}options")
        with gr.Row(elem_classes="pair", visible=False) as self._picking:
            self._pickers = {
                name: gr.Dropdown([], label=picker.label, allow_custom_value=True, elem_id=prefix + name)
                for name, picker in _PICKERS.items()
                if name != without and set(picker.splits) & set(splits)
            }
        self.inputs = [self.text, self.file, self.split, self._prompt, self._options, *self._pickers.values()]
        outputs = [self.split, self._asking, self._prompt, self._picking, *self._pickers.values()]
        page.on([self.file.upload, self.file.clear], self._suit_file, self.inputs, [self.text, *outputs])
        page.on([self.split.input, self.text.blur], self._offer_columns, self.inputs, outputs)

    def _suit_file(self, job: Job) -> None:
        upload, split = job.inputs[self.file], job.inputs[self.split]
        if upload and has_chats(self._source(job)):
            split = CHATS
        elif upload and PurePath(upload.get("orig_name") or "").suffix.lower() in _TABLE_ENDINGS:
            split = split if split in (CHOICES, PAIRS) else COLUMN
        else:
            split = split if split in (LINES, CHOICE) else WHOLE
        job.outputs |= {self.split: split, self.text: gr.update(visible=not upload)}  # a file takes its place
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
            kind, chosen = _PICKERS[name], job.inputs[picker]
            choices = [*kind.others, *columns]
            value = chosen if chosen in choices else kind.default(columns)
            job.outputs[picker] = gr.update(visible=split in kind.splits, choices=choices, value=value)

    def _source(self, job: Job) -> Source:
        return job.source(self.file, self.text)

    def subject(self, job: Job) -> str:
        """The file's name, or the text."""
        upload = job.inputs[self.file]
        return str(upload.get("orig_name") or "") if upload else str(job.inputs[self.text])

    def picked(self, job: Job, name: str) -> str | None:
        if name not in self._pickers or job.inputs[self.split] not in _PICKERS[name].splits:
            return None
        chosen = job.text(self._pickers[name], 1000)
        if not chosen and not _PICKERS[name].others:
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
