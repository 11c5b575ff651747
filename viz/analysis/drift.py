"""Many texts under two models, to see how far one has moved from the other."""

import zlib
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import dropwhile

from viz.analysis.comparing import Comparing, Sides, check_models, sides_of, top_list_divergences
from viz.analysis.datasets import each, size_of
from viz.analysis.runs import BATCH_CHARACTERS, Batch, Method
from viz.backends.model import Model
from viz.core.comparison import Comparison
from viz.core.errors import InputError, ModelError, naming_failure
from viz.core.prompt import Prompt, check_messages
from viz.core.reply import Work
from viz.core.settings import Settings
from viz.core.trace import Trace
from viz.readers.items import Item, numbered

WRITTEN_TOKENS = 64
_SERVER_ALTERNATIVES = 20  # the most that servers give, for the tightest bound
# One side may finish a whole batch before the other, and each of its positions then waits with all of its logits.
_IN_STEP_CHARACTERS = 2000
_PROMPT_CHARACTERS = 2000
_WRITTEN_NOTE = (
    "The server can't score, so it went on from each text, and what it wrote was scored locally. "
    "A model's own writing flatters it, so go by KL, not by bits per byte."
)


def compare_each(
    texts: Iterable[Prompt | Item | InputError],
    a: Model,
    b: Model,
    *,
    context: Prompt | None = None,
    bos: bool = False,
    alternatives: int | None = None,
    exact_join: bool = False,
    max_tokens: int = WRITTEN_TOKENS,
) -> Iterator[Comparison]:
    """A comparison for each text or conversation, as they finish and in their order. A bad one gives a warning."""
    check_models(a, b)
    method = comparing(
        (a, b),
        lambda item: [item.context or context] * 2,
        bos=bos,
        alternatives=alternatives or usual_alternatives((a, b)),
        exact_join=exact_join,
        max_tokens=max_tokens,
    )
    return each(numbered(texts), method)


def usual_alternatives(models: Sequence[Model]) -> int:
    return _SERVER_ALTERNATIVES if any(model.server for model in models) else Settings().alternatives


def comparing(
    models: Sequence[Model],
    contexts_of: Callable[[Item], Sequence[Prompt | None]],
    *,
    bos: bool,
    alternatives: int,
    exact_join: bool,
    max_tokens: int = WRITTEN_TOKENS,
) -> Method[Item, Comparison]:
    a, b = models

    def start(items: list[Item]) -> Batch[Comparison]:
        work = Comparing([sides_of(item, contexts_of(item)) for item in items], models, bos, alternatives, exact_join)
        return Batch(work.work, work.is_done, work.result, work.sides)

    def start_writing(items: list[Item]) -> Batch[Comparison]:
        nothing = Trace(model="", finish="cancelled", tokens=())
        results = [Comparison(nothing, nothing)] * len(items)

        def work() -> Work:
            for place, item in enumerate(items):
                results[place] = yield from _written(
                    sides_of(item, contexts_of(item)), models, alternatives, max_tokens
                )
                yield

        return Batch(work(), lambda place: results[place].a is not nothing, results.__getitem__)

    if "score" in a.supports and "score" in b.supports:
        characters = _IN_STEP_CHARACTERS if a.shares_vocabulary(b) else BATCH_CHARACTERS
        return Method(start, size_of, max(a.items_at_once, b.items_at_once), characters)
    writer, scorer = (b, a) if "score" in a.supports else (a, b)
    if scorer.server or "ids" not in writer.supports:
        raise ModelError(
            f"This server ({writer.server}) can't score a text that it didn't write. "
            "What it writes can be compared if it gives token ids, as llama.cpp does, and the other side is local."
        )
    return Method(start_writing, size_of)


def _written(
    sides: Sides, models: Sequence[Model], alternatives: int, max_tokens: int
) -> Generator[None, None, Comparison]:
    """What the server writes after a text, beside the local model's scores for that."""
    item, other = sides
    if item.context != other.context:
        raise InputError("Two contexts can't be compared on a server that can't score.")
    is_b_writing = "score" in models[0].supports
    scorer, writer = models if is_b_writing else models[::-1]
    with naming_failure(item.labels):
        prompt = _prompt(item)
        seed = zlib.crc32(repr(prompt).encode()) // 2
        generation = writer.start(prompt, max_tokens=max_tokens, alternatives=alternatives, seed=seed)
        yield from generation.work
        written = _with_ids_and_text(generation.traces[0], item)
        scoring = scorer.start_scoring(
            [Item(written.known_ids, item.labels)], written.context_ids, alternatives=alternatives
        )
        yield from scoring.work
    scored = scoring.traces[0]
    if [token.bytes for token in scored.tokens] != [token.bytes for token in written.tokens]:
        raise ModelError(f"The server's token ids aren't those of {scorer.name}. Name the model that it runs.")
    a, b = (scored, written) if is_b_writing else (written, scored)
    return Comparison(a, b, top_list_divergences(a, b))


def _prompt(item: Item) -> Prompt:
    """Of a conversation, all before its last reply. A text with a context stands for that context's answer."""
    if item.context:
        return item.context
    if isinstance(item.text, str):
        return item.text[:_PROMPT_CHARACTERS]
    messages = check_messages(item.text)
    return list(dropwhile(lambda message: message.role == "assistant", reversed(messages)))[::-1]


def _with_ids_and_text(written: Trace, item: Item) -> Trace:
    """As far as the first token that has no id, and without the one that ended it, which servers don't spell."""
    tokens = list(written.tokens[: len(written.known_ids)])
    while tokens and not tokens[-1].text:
        tokens.pop()
    if not tokens:
        raise InputError("The server wrote nothing after this that can be scored.")
    notes = (*item.notes, *written.notes, _WRITTEN_NOTE)
    return replace(written, tokens=tuple(tokens), labels=item.labels, notes=notes)
