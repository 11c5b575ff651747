"""Look-ahead, fillings and attribution: their speed, and how often screening finds the strongest source."""

import random
import re
from collections.abc import Callable, Iterable, Iterator
from pydoc_data.topics import topics
from typing import Any

import viz
from benchmarks.harness import DEFAULT, SMALL, Row, chosen, interleaved, short
from tests.support.measuring import timed
from viz.analysis.why.attribution import Attributing
from viz.analysis.why.places import spans_of
from viz.backends.local.model import LocalModel
from viz.backends.model import run_to_end
from viz.core.findings import MATTERS, Source
from viz.core.trace import Trace

POLE = "Who was the second person to reach the South Pole, and in which year?"
PLACES = [
    "bridge",
    "library",
    "mill",
    "harbour",
    "chapel",
    "school",
    "tower",
    "market",
    "theatre",
    "station",
    "garden",
    "hospital",
    "mint",
]
QUESTIONS, PASSAGE_CHARACTERS = 60, 1300


def _ask(text: str) -> list[dict[str, Any]]:
    return [{"role": "user", "content": text}]


def _load(name: str = DEFAULT) -> LocalModel:
    model = viz.load(name, device="cpu")
    assert isinstance(model, LocalModel)
    return model


def _timer(work: Callable[[], object]) -> Callable[[], float]:
    return lambda: 1000 * timed(work)


def alternatives() -> Iterator[Row]:
    model = _load()
    model.decoder.use_drafts = False  # a baseline that guessed its tokens would take fewer passes than it has tokens
    trace = model.score("The second person to reach the South Pole was Roald Amundsen, in 1911.", _ask(POLE))
    name, year = spans_of(trace, "Roald")[0][0], spans_of(trace, "1911")[0]

    def reply(index: int, length: int) -> Callable[[], float]:
        endless: dict[str, Any] = {"logit_bias": dict.fromkeys(model.decoder.end_ids, -100), "temperature": 0}
        return _timer(lambda: model.generate(trace.ids_before(index), max_tokens=length, **endless))

    ours, theirs = interleaved(_timer(lambda: model.look_ahead(trace, name)), reply(name, 8), rounds=7)
    yield Row("look-ahead, five rows of 8 tokens, against a reply of 8", ours, theirs, "ms", is_cost=True)
    ours, theirs = interleaved(_timer(lambda: model.fillings(trace, *year)), reply(year[0], 32), rounds=7)
    yield Row("fillings of a year, top 8, against a reply of 32 tokens", ours, theirs, "ms", is_cost=True)


def attribution() -> Iterator[Row]:
    """The baseline is one full pass, timed with an empty cache, for each sentence."""
    model, years = _load(), iter(random.Random(0).sample(range(1700, 1990), 38))
    facts = [
        f"After a long quarrel over its cost, the {side} {place} was at last opened to the public in {next(years)}."
        for side, place in zip(["north", "south", "east"] * 13, sorted(PLACES * 3)[:38], strict=False)
    ]
    year = facts[19][-5:-1]
    subject = re.findall(r"cost, (.+) was", facts[19])[0]
    trace = model.score(f"It was opened in {year}.", _ask(f"{' '.join(facts)}\n\nWhen was {subject} opened?"))
    start, end = spans_of(trace, year)[0]

    def full_pass() -> None:
        model.network.pool.clear()
        model.generate(trace.ids_before(start), prefix=trace.known_ids[start:end], max_tokens=0)

    whole, first, exact = interleaved(
        _timer(full_pass),
        _timer(lambda: run_to_end(Attributing(model, trace, start, end).screen())),
        _timer(lambda: model.attribute(trace, start, end)),
    )
    count = len(model.attribute(trace, start, end).sources)
    work = f"attribution, {count} sentences in {len(trace.context_ids) + end:,} tokens"
    yield Row(f"{work}: the first picture", first / 1000, count * whole / 1000, "s")
    yield Row("the same, with the top three exact", exact / 1000, count * whole / 1000, "s")


def passages(texts: Iterable[str]) -> Iterator[str]:
    """Runs of whole paragraphs of prose, as they are wrapped."""
    for text in texts:
        passage = ""
        for paragraph in text.split("\n\n"):
            if paragraph.rstrip().endswith(".") and 100 < len(paragraph) < PASSAGE_CHARACTERS / 2:
                passage += f"{paragraph}\n\n"
            if len(passage) > PASSAGE_CHARACTERS:
                yield passage
                passage = ""


def questions(model: viz.Model, texts: Iterable[str]) -> Iterator[tuple[Trace, int, int]]:
    """The model is asked about a word that stands once in a passage. Of its reply, the longest word that isn't in the
    question is selected or, every other time, that word and the two after it."""
    chance, found = random.Random(0), list(dict.fromkeys(passages(texts)))
    chance.shuffle(found)
    for number, passage in enumerate(found):
        words = re.findall(r"[a-z]{7,}", passage.lower())
        question = f'What does the text say about "{chance.choice([w for w in words if words.count(w) == 1])}"?'
        trace = model.generate(_ask(f"{passage}{question} Answer in one sentence."), temperature=0, max_tokens=28)
        new = [word for word in re.finditer(r"\w+(?=((?: \w+){0,2}))", trace.text) if word[0].lower() not in question]
        if longest := max(new, key=lambda word: len(word[0]), default=None):
            yield trace, *spans_of(trace, longest[0] + (longest[1] if number % 2 else ""))[0]


def exact_bits(model: viz.Model, trace: Trace, start: int, end: int, source: Source) -> float:
    """By ordinary generation with a forced prefix, which shares no code with attribution."""
    ids = trace.ids_before(start)
    forced = model.generate(ids[: source.start] + ids[source.end :], prefix=trace.known_ids[start:end], max_tokens=0)
    pairs = zip(forced.tokens, trace.tokens[start:end], strict=True)
    return sum((without.surprisal or 0) - (token.surprisal or 0) for without, token in pairs)


def sources() -> Iterator[Row]:
    """On Python's language reference, which the method wasn't tuned on."""
    for name in chosen(SMALL, DEFAULT):
        yield from _agreement(_load(name))


def _agreement(model: LocalModel) -> Iterator[Row]:
    results = []
    for _, (trace, start, end) in zip(range(QUESTIONS), questions(model, topics.values()), strict=False):
        found = model.attribute(trace, start, end).sources
        bits = [abs(exact_bits(model, trace, start, end, one) if one.is_estimate else one.bits) for one in found]
        results.append((max(bits), bits[0] == max(bits)))
    for subject, least in (("questions", 0), ("where some sentence is worth a bit or more", MATTERS)):
        hits = [is_hit for strongest, is_hit in results if strongest >= least]
        work = f"exact removal's strongest sentence ends up first, {short(model.name)}, of {len(hits)} {subject}"
        yield Row(work, 100 * sum(hits) / len(hits), None, "%")
