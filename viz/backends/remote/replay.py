"""Other futures and other pasts as requests: each row, path or removal is one."""

import re
from collections.abc import Sequence
from dataclasses import replace

from viz.backends.model import Model
from viz.backends.replay import Fork, Path, Replay, Task
from viz.core.phrases import ends_word
from viz.core.prompt import Prompt
from viz.core.reply import Generation, Reply, Work
from viz.core.settings import Settings
from viz.core.tokens import Candidate, Token
from viz.core.trace import Trace

_OPTIONS = 20  # the most that servers list
_END_TOKEN = re.compile(r"<\|\w+\|>|</s>|<end_of_turn>")


class RemoteReplay(Replay):
    """For a server that can go on from a given point. Attribution needs more: see `VllmReplay`."""

    lists_all_options = False
    paths_at_once, most_paths = 4, 40

    def __init__(self, model: Model, trace: Trace, start: int, end: int) -> None:
        super().__init__(trace, start, end, trace.window or model.context_length)
        self._model = model
        settled = 0 if trace.prompt else min(start - len(self.kept), len(trace.known_ids))
        self._prompt: Prompt = trace.prompt or trace.ids_before(settled)[self.first_seen :]
        self.kept = trace.tokens[settled:start]
        self._steps: dict[Path, Sequence[Token]] = {}  # the tokens of each path, and the step that came after it

    def _start(self, prompt: Prompt, prefix: Sequence[Token], settings: Settings) -> Generation:
        options = {name: getattr(settings, name) for name in ("max_tokens", "alternatives", "stop", "temperature")}
        options["thinking"] = self.trace.sampling.get("thinking")  # a part of the prompt, where that is messages
        return self._model.start(prompt, prefix=prefix, **options)

    def go_on(self, rows: Sequence[Token], settings: Settings) -> Generation:
        started = {row: self._start(self._prompt, [*self.kept, row], settings) for row in rows if not _is_end(row)}
        replies = [started[row].replies[0] if row in started else self._ended(row, settings) for row in rows]
        return Generation(replies, _together(list(started.values())))

    def _ended(self, row: Token, settings: Settings) -> Reply:
        reply = self._new_reply(settings)
        reply.add(row, is_end=True)
        return reply

    def forks(self, paths: Sequence[Path]) -> Task[list[Fork]]:
        settings = Settings(max_tokens=1, alternatives=_OPTIONS, temperature=0)
        prefixes = [self._tokens_of(path) for path in paths]
        started = [self._start(self._prompt, prefix, settings) for prefix in prefixes]
        yield from _together(started)
        forks = []
        for path, prefix, generation in zip(paths, prefixes, started, strict=True):
            self._steps[path] = tokens = generation.replies[0].tokens
            listed = tokens[-1].top if len(tokens) > len(prefix) else ()
            options = [replace(row, bytes=b"") if _is_end(row) else row for row in listed]
            forks.append(Fork(iter(options), sum(row.probability or 0 for row in options if ends_word(row.bytes))))
        return forks

    def _tokens_of(self, path: Path) -> list[Token]:
        if not path:
            return list(self.kept)
        *before, step = self._steps[path[:-1]]
        return [*before, path[-1] if isinstance(path[-1], Token) else step.swapped_for(path[-1])]


def _is_end(row: Candidate) -> bool:
    return not row.bytes or bool(_END_TOKEN.fullmatch(row.text))


def _together(generations: list[Generation]) -> Work:
    """The requests are all in flight at once."""
    try:
        while going := [one for one in generations if not one.replies[0].finish]:
            for generation in going:
                next(generation.work, None)
            yield
    finally:
        for generation in generations:
            generation.cancel()
