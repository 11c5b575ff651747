"""Scores texts on two sides in step, so that their full distributions meet without being stored."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from viz.backends.model import Model, run_to_end
from viz.core.comparison import Comparison
from viz.core.errors import InputError, TokenhueError
from viz.core.prompt import Prompt, words_in
from viz.core.reply import Work
from viz.core.tokens import Token, shared_length
from viz.core.trace import Trace
from viz.readers.items import Item

Sides = tuple[Item, Item]  # one text, with each side's context
_ROUNDING = 1e-5  # by which a server's probabilities may add up to too much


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
    check_models(a, b or a)
    if b and context_b is None:
        context_b = context
    sides = sides_of(Item(text, {}), (context, context_b))
    comparing = Comparing([sides], (a, b or a), bos, alternatives, exact_join)
    try:
        run_to_end(comparing.work)
    except TokenhueError as error:
        error.traces = [comparing.result().a, comparing.result().b]
        raise
    return comparing.result()


def check_models(*models: object) -> None:
    if not all(isinstance(model, Model) for model in models):
        raise InputError("compare takes models, not names. Get each with viz.load(name).")


def contexts_for(
    item: Item, models: Sequence[Model], typed: Sequence[tuple[str, str]], *, raw: bool
) -> list[Prompt | None]:
    """From each side's prompt and system prompt. Both are in a chat if one is, so that only those differ."""
    if item.context and isinstance(item.context, str):  # a table's, which takes the place of both prompts
        typed = [(item.context, system) for _, system in typed]
    in_chat = any(prompt or system for prompt, system in typed)
    return [model.as_context(*side, raw=raw, in_chat=in_chat) for model, side in zip(models, typed, strict=True)]


def sides_of(item: Item, contexts: Sequence[Prompt | None]) -> Sides:
    """A text on its own is labelled with each side's context. A list's items have labels already."""

    def side(context: Prompt | None) -> Item:
        labels = item.labels or ({"context": words_in(context) or "an empty message"} if context else {})
        return replace(item, context=context, labels=labels)

    return side(contexts[0]), side(contexts[1])


class Comparing:
    def __init__(
        self,
        texts: Sequence[Sides],
        models: Sequence[Model],
        bos: bool = False,
        alternatives: int = 5,
        exact_join: bool = False,
    ) -> None:
        a, b = models
        if a is b and all(one.context == other.context for one, other in texts):
            raise InputError("Both sides are the same. Give a second model, or a different context.")
        self.sides = [
            model.start_scoring(items, None, bos, alternatives=alternatives, exact_join=exact_join)
            for model, items in zip(models, zip(*texts, strict=True), strict=True)
        ]
        self._replies = list(zip(self.sides[0].replies, self.sides[1].replies, strict=True))
        self._kl: list[list[float | None]] = []
        self._paired: list[int] = []  # how many tokens at the end are the same; a context can change the first few
        if a.shares_vocabulary(b):
            for ours, theirs in zip(self.sides[0].ids, self.sides[1].ids, strict=True):
                self._kl.append([None] * len(ours))
                self._paired.append(shared_length(ours[::-1], theirs[::-1]))
            for reply in (*self.sides[0].replies, *self.sides[1].replies):
                reply.steps = deque()
        self.work = self._run()

    def is_done(self, place: int) -> bool:
        return all(reply.finish for reply in self._replies[place])

    def result(self, place: int = 0) -> Comparison:
        a, b = (reply.trace for reply in self._replies[place])
        if self._kl:
            return Comparison(a, b, tuple(self._kl[place][: len(a.tokens)]))
        return Comparison(a, b, top_list_divergences(a, b) if a.server or b.server else ())

    def _run(self) -> Work:
        going = list(self.sides)
        try:
            while going:
                behind = min(going, key=lambda side: side.share_done)
                try:
                    next(behind.work)
                except StopIteration:
                    going.remove(behind)
                for place in range(len(self._kl)):
                    self._pair_steps(place)
                yield
        except Exception as error:
            for side in self.sides:
                side.fail(error)
            raise
        finally:
            for side in self.sides:
                side.cancel()

    def _pair_steps(self, place: int) -> None:
        ours, theirs = (reply.steps for reply in self._replies[place])
        length_a, length_b = (len(side.ids[place]) for side in self.sides)
        while ours and theirs:
            (index_a, step_a), (index_b, step_b) = ours[0], theirs[0]
            left_a, left_b = length_a - index_a, length_b - index_b
            if left_a == left_b <= self._paired[place]:
                self._kl[place][index_a] = step_a.divergence(step_b)
            if left_a >= left_b:
                ours.popleft()
            if left_b >= left_a:
                theirs.popleft()


def top_list_divergences(a: Trace, b: Trace) -> tuple[float | None, ...]:
    """A lower bound on each token's KL, where both sides have the same ids; otherwise nothing."""
    if a.ids != b.ids or None in a.ids:
        return ()
    return tuple(map(_top_list_divergence, a.tokens, b.tokens, strict=True))


def _top_list_divergence(a: Token, b: Token) -> float | None:
    """Over the tokens that both list, and all others as one. Taking tokens together can only lower KL."""
    if not (a.top and b.top):
        return None
    ours, theirs = ({row.id: row.logprob for row in token.listed if row.id is not None} for token in (a, b))
    both = [(p, q) for token_id, p in ours.items() if p is not None and (q := theirs.get(token_id)) is not None]
    divergence = sum(math.exp(p) * (p - q) for p, q in both)
    rest_a = 1 - sum(math.exp(p) for p, _ in both)
    rest_b = max(1 - sum(math.exp(q) for _, q in both), 0) + _ROUNDING
    if rest_a > 0:
        divergence += rest_a * math.log(rest_a / rest_b)
    return max(divergence, 0.0)
