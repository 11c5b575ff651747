"""Why this: how many bits a selection loses without each sentence before it.

Really removing a sentence means reading all that follows it again. So every sentence is first screened by hiding it
from the selection's attention, which reads only the selection, and then the strongest are really removed.
"""

import math
from dataclasses import replace

from viz.analysis.why.places import check_span, greedy_settings, replay_at
from viz.analysis.why.sentences import Sentence, sentences_in
from viz.backends.model import Model
from viz.backends.replay import ScoringReplay
from viz.core.errors import InputError
from viz.core.findings import EXACT, Attribution, Source
from viz.core.phrases import places_of
from viz.core.reply import Work
from viz.core.trace import Trace

MAX_TOKENS = 256  # in a selection
_CLEAR_BITS, _EXACT_IF_UNCLEAR = 2, 6  # among weak sources the screen's order is less sure, so more are removed
_MOST_TRIED = 8  # as an exact figure may fall behind the next estimate
_INSTEAD_EXTRA, _LONGEST_INSTEAD = 6, 24  # tokens


class Attributing:
    """`finding` can be read at any time between two turns of work."""

    def __init__(self, model: Model, trace: Trace, start: int, end: int, known: Attribution | None = None) -> None:
        """`known` is an earlier finding about the same tokens, to go on from."""
        if "score" not in model.supports:
            raise model.refusal("score")
        check_span(trace, start, end)
        if end - start > MAX_TOKENS:
            raise InputError(f"This is {end - start:,} tokens. Select at most {MAX_TOKENS}.")
        replay = replay_at(model, trace, start, end)
        assert isinstance(replay, ScoringReplay)
        self._replay = replay
        self._text = "".join(token.text for token in replay.selection)
        self._instead = greedy_settings(trace, min(end - start + _INSTEAD_EXTRA, _LONGEST_INSTEAD))
        self._logprob: float | None = None
        self._sentences: dict[int, Source] = {}  # by their start, and with no figure
        self._measured = {source.start: source for source in known.sources} if known else {}

    @property
    def share_done(self) -> float:
        """Of the first picture."""
        return len(self._measured) / len(self._sentences) if self._sentences else 0

    @property
    def finding(self) -> Attribution:
        return Attribution(
            start=self._replay.start,
            end=self._replay.end,
            text=self._text,
            context_length=len(self._replay.trace.context_ids),
            sources=tuple(sorted(self._measured.values(), key=lambda source: -abs(source.bits))),
            unmeasured=len(self._sentences.keys() - self._measured.keys()),
        )

    def screen(self) -> Work:
        """Gives every sentence a figure: an estimate or, where the model can't mask, the exact one."""
        yield from self._prepare()
        left = [source for start, source in self._sentences.items() if start not in self._measured]
        if not self._replay.can_mask:
            for source in left:
                yield from self.measure(source.start)
            return
        waiting = iter(left)
        for logprobs in self._replay.masked(list(map(self._span, left))):
            for logprob, source in zip(logprobs, waiting, strict=False):
                self._measured[source.start] = replace(source, bits=self._bits(logprob))
            yield

    def measure_strongest(self) -> Work:
        yield from self.screen()
        # Masking misses what the reply has already taken from the question. Little follows it, so removing it is cheap.
        if questions := [start for start, source in self._sentences.items() if source.is_question]:
            yield from self.measure(questions[-1])
        for _ in range(_MOST_TRIED):
            sources = self.finding.sources
            count = EXACT if sources and abs(sources[0].bits) >= _CLEAR_BITS else _EXACT_IF_UNCLEAR
            if estimates := [source for source in sources[:count] if source.is_estimate]:
                yield from self.measure(estimates[0].start)

    def measure_all(self) -> Work:
        yield from self._prepare()
        for start in self._sentences:
            yield from self.measure(start)

    def measure(self, start: int) -> Work:
        """Really removes the sentence that starts there, unless that was done before."""
        yield from self._prepare()
        if start not in self._sentences:
            raise InputError(f"No sentence before the selection starts at token {start}.")
        if start in self._measured and not self._measured[start].is_estimate:
            return
        source = self._sentences[start]
        removal = yield from self._replay.without(self._span(source), self._instead)
        bits = self._bits(removal.logprob)
        self._measured[start] = replace(source, bits=bits, is_estimate=False, instead=removal.instead)
        yield

    def _prepare(self) -> Work:
        if self._logprob is not None:
            return
        texts = yield from self._replay.spell()
        place, sentences = len(texts) - len(self._replay.selection), sentences_in(texts)
        # The selection's own sentence isn't a source, nor is one that leaves nothing to predict from.
        before = [one for one in sentences if one.span.stop <= place and len(one.span) < place]
        questions = _questions(before)
        sources = (self._source(sentence, is_question=sentence in questions) for sentence in before)
        self._sentences = {source.start: source for source in sources}
        self._logprob = yield from self._replay.logprob()

    def _source(self, sentence: Sentence, *, is_question: bool) -> Source:
        start, end = (self._replay.first_seen + place for place in (sentence.span.start, sentence.span.stop))
        is_own = start >= len(self._replay.trace.context_ids)
        return Source(
            text=sentence.text,
            role="text" if is_own else sentence.role or "context",
            start=start,
            end=end,
            bits=0,
            is_estimate=True,
            is_question=is_question,
            holds_selection=bool(places_of(self._text.strip().casefold(), sentence.text.casefold())),
        )

    def _span(self, source: Source) -> range:
        return range(source.start - self._replay.first_seen, source.end - self._replay.first_seen)

    def _bits(self, logprob: float) -> float:
        assert self._logprob is not None
        return (self._logprob - logprob) / math.log(2)


def _questions(sentences: list[Sentence]) -> list[Sentence]:
    """Those of the user's last message that end with a question mark or, if none does, its last."""
    message: list[Sentence] = []
    for sentence in reversed(sentences):
        if sentence.role == "user":
            message.append(sentence)
        elif message:
            break
    return [sentence for sentence in message if sentence.text.endswith(("?", "？", "؟"))] or message[:1]
