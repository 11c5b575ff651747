"""Tiny models with each kind of chat template that has reasoning and tools, and replies as each kind writes them."""

from dataclasses import dataclass
from pathlib import Path

import viz
from tests.tiny import save_tiny, tiny_tokenizer

CONTROL_TOKENS = [
    *("<|start|>", "<|channel|>", "<|message|>", "<|end|>", "<|call|>"),
    *("<|turn>", "<turn|>", "<|think|>", "<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", '<|"|>'),
]
PARAMETERS = {"type": "object", "properties": {"city": {"type": "string", "description": "A city"}}}
TOOLS = [{"type": "function", "function": {"name": "get_tide", "description": "Tides", "parameters": PARAMETERS}}]
CALL = {"type": "function", "function": {"name": "get_tide", "arguments": {"city": "the harbour"}}}


@dataclass
class Kind:
    name: str
    before: str  # the reasoning
    after: str
    answer_header: str
    call: str
    opening: str = ""  # put before its template

    @property
    def template(self):
        return self.opening + (Path(__file__).parent / "templates" / f"{self.name}.jinja").read_text()

    def reply(self, reasoning, answer=None):
        """With no answer, it makes the `CALL`."""
        return self.before + reasoning + self.after + (self.call if answer is None else self.answer_header + answer)

    def load(self, folder):
        tokenizer = tiny_tokenizer(self.template)
        tokenizer.add_tokens(CONTROL_TOKENS, special_tokens=True)
        tokenizer.add_tokens(["<think>", "</think>"])
        return viz.load(save_tiny(folder, tokenizer=tokenizer, vocab_size=len(tokenizer)))


WRITTEN = Kind(
    "written",
    "<think>\n",
    "\n</think>\n\n",
    "",
    '<tool_call>\n{"name": "get_tide", "arguments": {"city": "the harbour"}}\n</tool_call>',
)
PREFILLED = Kind(
    "prefilled",
    "",
    "\n</think>\n\n",
    "",
    "<tool_call>\n<function=get_tide>\n<parameter=city>\nthe harbour\n</parameter>\n</function>\n</tool_call>",
)
CHANNELS = Kind(
    "channels",
    "<|channel|>analysis<|message|>",
    "<|end|>",
    "<|start|>assistant<|channel|>final<|message|>",
    '<|start|>assistant to=functions.get_tide<|channel|>commentary json<|message|>{"city": "the harbour"}',
)
THOUGHT = Kind(
    "thought",
    "<|channel>thought\n",
    "\n<channel|>",
    "",
    '<|tool_call>call:get_tide{city:<|"|>the harbour<|"|>}<tool_call|>',
)
KINDS = [WRITTEN, PREFILLED, CHANNELS, THOUGHT]


def letter_by_letter(model, text):
    """Ids that the tokenizer would never choose, so that tokenising again shows."""
    vocabulary = model.vocabulary
    added = set(vocabulary.tokenizer.added_tokens_decoder)
    ids = []
    for token_id in vocabulary.encode(text):
        letters = vocabulary.text_of(token_id)
        is_kept = token_id in added or not letters
        ids += [token_id] if is_kept else [vocabulary.encode(letter)[0] for letter in letters]
    return ids


def say(model, prompt, text, **options):
    return model.generate(prompt, prefix=letter_by_letter(model, text), max_tokens=0, **options)


def prompt_text(model, trace):
    return "".join(model.vocabulary.spell(trace.context_ids))


def holds(ids, stretch):
    return any(list(ids[start : start + len(stretch)]) == list(stretch) for start in range(len(ids)))
