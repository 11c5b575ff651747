"""Where each alternative leads."""

from dataclasses import replace

from viz.analysis.why.places import greedy_settings, replay_at
from viz.backends.model import Model
from viz.core.errors import InputError
from viz.core.findings import LookAhead
from viz.core.trace import Trace

MAX_TOKENS = 256


class LookingAhead:
    """Each `next(work)` makes every row a little longer."""

    def __init__(self, model: Model, trace: Trace, index: int, tokens: int = 8) -> None:
        if not 1 <= tokens <= MAX_TOKENS:
            raise InputError(f"A look-ahead is from 1 to {MAX_TOKENS} tokens long, not {tokens}.")
        self._replay = replay_at(model, trace, index, index + 1)
        token = trace.tokens[index]
        rows = [
            replace(token, origin="forced") if token.is_same_token(row) else token.swapped_for(row)
            for row in token.listed
        ]
        self._settings = greedy_settings(trace, tokens, len(token.top) or 1)
        self._generation = self._replay.go_on(rows, self._settings)
        self.work = self._generation.work

    @property
    def traces(self) -> list[Trace]:
        """Each starts with its row, and has what came before that as its context."""
        source, index = self._replay.trace, self._replay.start
        has_ids = not source.is_context_missing and len(source.known_ids) >= index
        metadata = replace(
            source.cut_at(0),
            context_ids=tuple(source.ids_before(index)) if has_ids else (),
            prompt=None,
            sampling=self._settings.to_dict(),
            earlier_sampling=(),
            scoring={},
            known_parts=None,
            tool_calls=(),
            notes=(),
            final_space_logprob=None,
        )
        return [
            replace(metadata, tokens=own.tokens[len(self._replay.kept) :], finish=own.finish)
            for own in self._generation.traces
        ]

    @property
    def finding(self) -> LookAhead:
        following = (reply.tokens[len(self._replay.kept) + 1 :] for reply in self._generation.replies)
        texts = tuple("".join(token.text for token in tokens) for tokens in following)
        return LookAhead(start=self._replay.start, end=self._replay.end, continuations=texts)
