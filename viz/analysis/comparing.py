"""Scores one text on two sides in step, so that their full distributions meet without being stored."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from viz.backends.model import Model, Scoring, run_to_end
from viz.core.comparison import Comparison
from viz.core.errors import InputError, TokenhueError
from viz.core.prompt import Prompt
from viz.core.reply import Work
from viz.core.trace import shared_length
from viz.readers.items import Item


def compare(
    text: str,
    a: Model,
    b: Model | None = None,
    *,
    context: Prompt | None = None,
    context_b: Prompt | None = None,
    bos: bool = False,
    alternatives: int = 5,
    exact_join: bool = False,
) -> Comparison:
    """`text` under two models, or after two contexts. With two models, B sees `context` unless it has its own."""
    if not all(isinstance(model, Model) for model in (a, b or a)):
        raise InputError("compare takes models, not names. Get each with viz.load(name).")
    if b and context_b is None:
        context_b = context
    comparing = Comparing(text, (a, b or a), (context, context_b), bos, alternatives, exact_join=exact_join)
    try:
        run_to_end(comparing.work)
    except TokenhueError as error:
        error.traces = [comparing.result.a, comparing.result.b]
        raise
    return comparing.result


def typed_contexts(models: Sequence[Model], typed: Sequence[tuple[str, str]], *, raw: bool) -> list[Prompt | None]:
    """From each side's prompt and system prompt. Both are in a chat if one is, so that only those differ."""
    in_chat = any(map(any, typed))
    return [model.as_context(*side, raw=raw, in_chat=in_chat) for model, side in zip(models, typed, strict=True)]


class Comparing:
    def __init__(
        self,
        text: str | Item,
        models: Sequence[Model],
        contexts: Sequence[Prompt | None],
        bos: bool,
        alternatives: int,
        *,
        exact_join: bool = False,
    ) -> None:
        a, b = models
        if a is b and contexts[0] == contexts[1]:
            raise InputError("Both sides are the same. Give a second model, or a different context.")
        self._a, self._b = (
            _start(model, text, context, bos, alternatives, exact_join)
            for model, context in zip(models, contexts, strict=True)
        )
        self._kl: list[float | None] = []
        self._paired = 0  # how many tokens at the end are the same on both sides; a context can change the first few
        if a.shares_vocabulary(b):
            self._kl = [None] * len(self._a.ids[0])
            self._paired = shared_length(self._a.ids[0][::-1], self._b.ids[0][::-1])
            self._a.replies[0].steps, self._b.replies[0].steps = deque(), deque()
        self.work = self._run()

    @property
    def sides(self) -> tuple[Scoring, Scoring]:
        return self._a, self._b

    @property
    def share_done(self) -> float:
        return (self._a.share_done + self._b.share_done) / 2

    @property
    def result(self) -> Comparison:
        a, b = self._a.replies[0].trace, self._b.replies[0].trace
        return Comparison(a, b, tuple(self._kl[: len(a.tokens)]))

    def _run(self) -> Work:
        going = list(self.sides)
        try:
            while going:
                behind = min(going, key=lambda side: side.share_done)
                try:
                    next(behind.work)
                except StopIteration:
                    going.remove(behind)
                self._pair_steps()
                yield
        except Exception as error:
            for side in self.sides:
                side.fail(error)
            raise
        finally:
            self._a.cancel()
            self._b.cancel()

    def _pair_steps(self) -> None:
        ours, theirs = self._a.replies[0].steps, self._b.replies[0].steps
        while ours and theirs:
            left_a, left_b = _left(self._a), _left(self._b)
            if left_a == left_b and left_a <= self._paired:
                self._kl[len(self._kl) - left_a] = ours[0].divergence(theirs[0])
            if left_a >= left_b:
                ours.popleft()
            if left_b >= left_a:
                theirs.popleft()


def _left(side: Scoring) -> int:
    """How many tokens there are from the oldest waiting step to the end of the text."""
    reply = side.replies[0]
    return len(side.ids[0]) - len(reply) + len(reply.steps or ())


def _start(
    model: Model, text: str | Item, context: Prompt | None, bos: bool, alternatives: int, exact_join: bool
) -> Scoring:
    scoring = model.start_scoring([text], context, bos, alternatives=alternatives, exact_join=exact_join)
    if context:
        parts = [context] if isinstance(context, str) else context
        contents = (part.get("content") if isinstance(part, dict) else part for part in parts)
        words = " | ".join(str(content) for content in contents if content != "") or "an empty message"
        scoring.replies[0].metadata = replace(scoring.replies[0].metadata, labels={"context": words})
    return scoring
