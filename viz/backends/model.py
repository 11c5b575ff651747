"""What every back end offers. A back end fills in the abstract methods; the public calls are written once, here."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from viz.backends.parsing import parse_reply
from viz.backends.replay import Replay
from viz.backends.replies import PlacedReply, Prompted
from viz.backends.scoring import Scorable, Scoring, option_items, scorables
from viz.backends.thinking import USUAL_SWITCH
from viz.core.choice import CHOICE_ALTERNATIVES, Choice, Question
from viz.core.errors import InputError, ModelError
from viz.core.findings import Attribution, Fillings
from viz.core.model_names import public_name
from viz.core.prompt import (
    CheckedPrompt,
    Message,
    Prefix,
    Prompt,
    Tools,
    check_messages,
    check_prompt,
    tools_of,
    without_records,
)
from viz.core.reply import Generation, Reply, Stream
from viz.core.settings import MAX_SEED, SETTINGS, Settings
from viz.core.step import Step
from viz.core.tokens import Candidate
from viz.core.trace import Probabilities, Trace
from viz.readers.items import Item
lazy from viz.analysis.why.attribution import Attributing
lazy from viz.analysis.why.fillings import FillingSearch
lazy from viz.analysis.why.look_ahead import LookingAhead

MAX_REPLIES = 8
DTYPES = ("float32", "bfloat16", "float16")  # of a local model's arithmetic, as torch names them

# Called with what is going on and, where it is known, the share that is done.
Progress = Callable[[str, float | None], None]

# A local model has all of these, and every setting. Each has the words for a server that hasn't.
ABILITIES = {
    "logits": "gives only each step's likeliest tokens, not the logits or the weights",
    "score": "can't score a text that it didn't write",
    "branch": "can't continue a reply from a given point",
    "ids": "takes text, not token ids",
}


class Model(ABC):
    name: str
    revision: str | None = None
    arithmetic: str | None = None
    device: str | None = None
    device_note: str | None = None  # why it is the CPU, on a computer that has a GPU
    context_length: int | None = None
    has_chat_template = True
    server: str | None = None  # its kind
    probabilities: Probabilities = "raw"
    items_at_once = 1  # how many it needs in hand to be kept busy, however long they are
    supports = frozenset((*ABILITIES, *SETTINGS))
    thinking_switch = USUAL_SWITCH

    @property
    def has_reasoning(self) -> bool:
        """Whether its chat template is known to put more than the answer in a reply."""
        return "thinking" in self.supports

    def why_not(self, ability: str) -> str:
        """A sentence on an ability or a setting that isn't in `supports`."""
        if ability == "thinking":
            return "This model has no thinking switch."
        reason = ABILITIES.get(ability) or f"has no {SETTINGS[ability].label} setting"
        return f"This server ({self.server}) {reason}. For that, load the model locally."

    def refusal(self, ability: str) -> ModelError:
        return ModelError(self.why_not(ability))

    def for_visitor(self, name: str) -> Model:
        """A view of this model that reuses only this visitor's prompts: a quick answer would give another's away."""
        return self

    def generate(self, prompt: Prompt, *, prefix: Prefix = (), **settings: Any) -> Trace:
        """Continue a string or a list of ids as it is, or answer messages, with any `tools`. See `Settings`."""
        return self.generate_many(prompt, 1, prefix=prefix, **settings)[0]

    def generate_many(self, prompt: Prompt, count: int, *, prefix: Prefix = (), **settings: Any) -> list[Trace]:
        """Draw several replies in one batch. Reply i has the seed `seed + i`, and is what that seed gives alone."""
        return self.start(prompt, count, prefix=without_records(prefix), **settings).complete()

    def stream(self, prompt: Prompt, *, prefix: Prefix = (), **settings: Any) -> Stream:
        """As `generate`, a token at a time."""
        return Stream(self.start(prompt, prefix=without_records(prefix), **settings))

    def score(
        self,
        text: str | Sequence[int],
        context: Prompt | None = None,
        bos: bool = False,
        *,
        alternatives: int = 5,
        exact_join: bool = False,
        tools: Tools | None = None,
        thinking: bool | None = None,
    ) -> Trace:
        """How likely was each token of `text`, a string or ids? The model sees `context` first, which isn't scored.

        A plain context is joined to the text as a person would, with a space. `exact_join` takes both as they are.
        """
        context = check_prompt(context, tools, thinking) if context else None
        return self.start_scoring([text], context, bos, alternatives=alternatives, exact_join=exact_join).complete()[0]

    def score_many(
        self,
        texts: Iterable[str | Item],
        context: Prompt | None = None,
        bos: bool = False,
        *,
        alternatives: int = 5,
        exact_join: bool = False,
    ) -> list[Trace]:
        """Score each text on its own, in batches. An empty text gets a trace with no tokens."""
        if isinstance(texts, str):
            raise InputError("score_many takes a list of texts. For one text, use score.")
        items = [text if isinstance(text, Item) else Item(text, {"item": n}) for n, text in enumerate(texts, 1)]
        if all(item.text == "" for item in items):
            raise InputError("There is no text to score.")
        return self.start_scoring(items, context, bos, alternatives=alternatives, exact_join=exact_join).complete()

    def score_chat(
        self, messages: Sequence[Mapping[str, Any]], *, tools: Tools | None = None, alternatives: int = 5
    ) -> Trace:
        """A whole conversation, in which only the assistant's tokens get numbers: those of a fine-tuning loss."""
        check_messages(messages)
        equipped = [{**messages[0], "tools": tools}, *messages[1:]] if tools else messages
        return self.start_scoring([equipped], alternatives=alternatives).complete()[0]

    def choose(self, prompt: Prompt, options: Sequence[str], *, exact_join: bool = False) -> Choice:
        """Each option's share of the probability that the model goes on with one of them."""
        question = Question(prompt, options)
        scoring = self.start_scoring(option_items(question), alternatives=CHOICE_ALTERNATIVES, exact_join=exact_join)
        return question.answered(scoring.complete())

    def inspect(self, trace: Trace, index: int) -> Step:
        """The full distribution from which `trace.tokens[index]` came; one past the end gives the next step's."""
        return run_to_end(self.start_inspecting(trace, index))

    def look_ahead(self, trace: Trace, index: int, tokens: int = 8) -> list[Trace]:
        """For each row of that token's dropdown: the row, and the `tokens` that then follow greedily."""
        looking = LookingAhead(self, trace, index, tokens)
        run_to_end(looking.work)
        return looking.traces

    def fillings(self, trace: Trace, start: int, end: int, count: int = 8) -> Fillings:
        """The likeliest whole texts for the place of the words in `trace.tokens[start:end]`."""
        search = FillingSearch(self, trace, start, end, count)
        run_to_end(search.work)
        return search.finding

    def attribute(self, trace: Trace, start: int, end: int, *, exact: bool = False) -> Attribution:
        """What `trace.tokens[start:end]` lose without each earlier sentence. The top three are exact, or else all."""
        attributing = Attributing(self, trace, start, end)
        run_to_end(attributing.measure_all() if exact else attributing.measure_strongest())
        return attributing.finding

    def produced(self, trace: Trace) -> bool:
        """Whether the trace's numbers are this very model's."""
        source = (public_name(trace.model), trace.revision, trace.arithmetic, trace.server)
        return source == (public_name(self.name), self.revision, self.arithmetic, self.server)

    def as_context(self, prompt: str, system: str = "", *, raw: bool = False, in_chat: bool = False) -> Prompt | None:
        """What a person typed as the context of a text: chat messages, if the model has a template for them.

        With `in_chat`, the template applies even if nothing was typed.
        """
        if raw or not self.has_chat_template or not (prompt or system or in_chat):
            return "\n".join(filter(None, (system, prompt))) or None
        opening = [{"role": "system", "content": system}] if system else []
        return [*opening, {"role": "user", "content": prompt}]

    def start(
        self, prompt: Prompt, count: int = 1, *, prefix: Prefix = (), tools: Tools | None = None, **options: Any
    ) -> Generation:
        """Check the request and return its work, not yet begun. Tokens that open `prefix` keep their records."""
        settings = Settings.checked(options)
        for name in settings.changed:
            if name not in self.supports and name != "thinking":  # one program can then serve all models
                raise self.refusal(name)
        if not 1 <= count <= MAX_REPLIES:
            raise InputError(f"Between 1 and {MAX_REPLIES} replies can be drawn at once, not {count}.")
        if not settings.max_tokens and not prefix:
            raise InputError("Length limit (max_tokens) must be at least 1, unless there is a prefix.")
        seed = secrets.randbelow(2**31) if settings.seed is None else settings.seed
        seeded = [replace(settings, seed=(seed + row) % (MAX_SEED + 1)) for row in range(count)]
        has_switch = "thinking" in self.supports
        checked = check_prompt(prompt, tools, settings.thinking if has_switch else None)
        generation = self._start(checked, prefix, seeded)
        for reply in generation.replies:
            reply.parse = partial(self.parse_reply, tools=tools_of(checked))
            if settings.thinking is not None and (isinstance(checked, str) or not has_switch):
                cause = "Raw text has no thinking switch." if has_switch else self.why_not("thinking")
                reply.add_notes(f"{cause} The Thinking setting changed nothing.")
            elif settings.thinking is False and self.thinking_switch.note_when_off:
                reply.add_notes(self.thinking_switch.note_when_off)
        return generation

    def parse_reply(self, trace: Trace, tools: Tools) -> Trace:
        """With its calls to any of these tools read."""
        return parse_reply(trace, tools)

    def start_scoring(
        self,
        texts: Sequence[Prompt | Item],
        context: Prompt | None = None,
        bos: bool = False,
        *,
        alternatives: int = 5,
        exact_join: bool = False,
    ) -> Scoring:
        """Check the request and return its work, not yet begun. An item's own context takes the place of `context`."""
        items = [text.with_plain_labels() if isinstance(text, Item) else Item(text, {}) for text in texts]
        if not any(item.labels or item.text != "" for item in items):
            raise InputError("There is no text to score.")
        settings = Settings.checked({"alternatives": alternatives})
        checked = scorables(
            items,
            context,
            self._metadata(),
            has_template=self.has_chat_template,
            has_reasoning=self.has_reasoning,
            bos=bool(bos),
            exact_join=bool(exact_join),
        )
        return self._start_scoring(checked, bos, settings)

    @abstractmethod
    def _start(self, prompt: CheckedPrompt, prefix: Prefix, settings: list[Settings]) -> Generation: ...

    # A back end without the ability leaves the rest as they are.

    def start_inspecting(self, trace: Trace, index: int) -> Generator[None, None, Step]:
        raise self.refusal("logits")

    def replay(self, trace: Trace, start: int, end: int) -> Replay:
        raise self.refusal("branch")

    def start_scoring_message(self, messages: Prompt) -> Scoring:
        """Score the last of these messages, a user's, where the chat template puts it."""
        raise self.refusal("logits")

    def placing_last_reply(self, messages: list[Message]) -> Generator[None, None, PlacedReply]:
        raise self.refusal("score")

    def prompted_replies(self, messages: list[Message]) -> Iterator[Prompted]:
        """In order, those of the plain replies whose prompts can be had all together. The rest take one each."""
        return iter(())

    def describe(self, ids: Sequence[int]) -> list[Candidate]:
        """The bytes and text of each id, for example of a trace's `context_ids`."""
        raise self.refusal("logits")

    def shares_vocabulary(self, other: Model) -> bool:
        """Whether the two models' full distributions can be compared."""
        return False

    def _start_scoring(self, texts: list[Scorable], bos: bool, settings: Settings) -> Scoring:
        raise self.refusal("score")

    def _metadata(self, **details: Any) -> Trace:
        return Trace(
            model=self.name,
            revision=self.revision,
            arithmetic=self.arithmetic,
            device=self.device,
            device_note=self.device_note,
            server=self.server,
            probabilities=self.probabilities,
            tokens=(),
            finish="length",
            **details,
        )

    def _new_reply(self, settings: Settings, **details: Any) -> Reply:
        return Reply(self._metadata(sampling=settings.to_dict(), **details), settings)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r}, arithmetic={self.arithmetic!r})"


def run_to_end[Result](work: Generator[None, None, Result]) -> Result:
    try:
        while True:
            next(work)
    except StopIteration as end:
        result: Result = end.value
        return result
