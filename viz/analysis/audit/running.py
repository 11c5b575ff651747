"""An audit from start to end: classes and indicators at once, then verdicts, saved as they come."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from os import PathLike, fspath
from typing import Any

import numpy as np

from viz.analysis.audit.classes import classify, describe_tokenizer
from viz.analysis.audit.embeddings import read_embeddings
from viz.analysis.audit.indicators import add_indicators, choose_reference, least_expected
from viz.analysis.audit.report import NEEDS_WEIGHTS, AuditedToken, Report, Subject
from viz.analysis.audit.results import SavedVerdicts
from viz.analysis.audit.verification import PROMPTS, Verifier
from viz.backends import load
from viz.backends.local.loading import explaining_failure, find_checkpoint
from viz.backends.local.model import LocalModel
from viz.backends.model import Model, Progress
from viz.core.errors import InputError, ModelError
from viz.core.model_names import public_name
from viz.core.reply import Work

_CONTROLS = 16
_SAVED_EVERY = 64  # candidates


def audit_vocabulary(
    model: Model | str | PathLike[str],
    *,
    top: int | None = None,
    reference_ids: Sequence[int] | None = None,
    progress: Progress | None = None,
    revision: str | None = None,
    device: str = "auto",
    dtype: str = "auto",
) -> Report:
    """Find a model's under-trained tokens. `top` verifies only that many of the most suspect; 0, none.

    A model that is given by name is loaded only if it has to be run.
    """
    audit = Audit(model, top, reference_ids, progress, revision=revision, device=device, dtype=dtype)
    for _ in audit.verify():
        if progress:
            progress("verifying", audit.share_done)
    return audit.report


class Audit:
    """`report` has every class and indicator from the start; `verify` adds the verdicts."""

    def __init__(
        self,
        model: Model | str | PathLike[str],
        top: int | None = None,
        reference_ids: Sequence[int] | None = None,
        progress: Progress | None = None,
        **loading: Any,
    ) -> None:
        """`loading` has the options of `load`, for a model that is given by name."""
        if top is not None and top < 0:
            raise InputError("top can't be negative.")
        self._get_model: Callable[[], Model]
        if isinstance(model, LocalModel):
            source, self._get_model = model.source, lambda: model
        elif isinstance(model, Model):
            raise ModelError(NEEDS_WEIGHTS)
        else:
            with explaining_failure(fspath(model)):
                source = checkpoint = find_checkpoint(fspath(model), loading.pop("revision", None), progress)
            self._get_model = cache(partial(load, model, revision=checkpoint.commit, progress=progress, **loading))
        with explaining_failure(source.name):
            embeddings = read_embeddings(source, progress)
            vocabulary = source.vocabulary()
        if progress:
            progress("reading the vocabulary", None)
        self._end_ids = vocabulary.end_ids
        self._results = SavedVerdicts.load(source.revision)
        rows = min(embeddings.input.shape[0], embeddings.output.shape[0])
        tokens = {token_id: token for token_id, token in classify(vocabulary).items() if token_id < rows}
        named = ("named", list(reference_ids)) if reference_ids else None
        reference, reference_ids = named or choose_reference(tokens, embeddings, self._probe)
        add_indicators(tokens, embeddings, reference_ids)
        subject = Subject(
            model=public_name(source.name),
            revision=self._results.revision,
            tied=embeddings.tied,
            head_bias=embeddings.bias is not None,
            embedding_shape=embeddings.input.shape,
            reference=reference,
            reference_ids=reference_ids,
            **describe_tokenizer(vocabulary),
        )
        self.report = Report(subject, tokens, PROMPTS)
        # A count is spent on ordinary tokens first: unused bytes look the most suspect, and are counted apart.
        self.chosen = sorted(self.report.candidates, key=lambda token: not token.is_ordinary)[:top]
        self._recall_verdicts()

    def _recall_verdicts(self) -> None:
        """What earlier audits found counts, however little this one is asked to verify."""
        known = self._results.verdicts
        self.report.controls = {token_id: known[token_id][0] for token_id in self._controls() if token_id in known}
        for token in self.report.candidates:
            if token.id in known:
                token.max_prob, token.max_prob_is_lower_bound = known[token.id]

    @property
    def share_done(self) -> float:
        return sum(token.max_prob is not None for token in self.chosen) / max(len(self.chosen), 1)

    def verify(self) -> Work:
        if not self.chosen:
            return
        controls = self._controls()
        yield from self._test(controls)
        self.report.controls = {token_id: self._results.verdicts[token_id][0] for token_id in controls}
        done = 0
        while done < len(self.chosen):
            # The most suspect go through every prompt, so they take longest: small groups first keep verdicts coming.
            group = self.chosen[done : done + min(4 + done // 8, _SAVED_EVERY)]
            yield from self._judge(group)
            done += len(group)
        listed = (token for listing in self.report.listings().values() for token in listing.tokens)
        yield from self._judge([token for token in listed if token.max_prob_is_lower_bound], exact=True)

    def _judge(self, tokens: list[AuditedToken], *, exact: bool = False) -> Work:
        before = self._results.model_copy(deep=True)
        yield from self._test([token.id for token in tokens], exact=exact)
        for token in tokens:
            token.max_prob, token.max_prob_is_lower_bound = self._results.verdicts[token.id]
            # No prompt gets a model to repeat the token that ends its turn, however well it knows it.
            if token.verified and self.report.trusted and token.id not in self._end_ids:
                self._results.flagged.add(token.id)
        if self._results != before:
            self._results.save()
        yield

    def _test(self, token_ids: list[int], *, exact: bool = False) -> Work:
        known = self._results.verdicts
        if missing := [token_id for token_id in token_ids if token_id not in known or (exact and known[token_id][1])]:
            self._results.verdicts |= yield from Verifier(self._model()).verify(missing, exact=exact)

    def _controls(self) -> list[int]:
        """Plain words, spread over the half of the vocabulary that looks best trained."""
        ok = [token for token in self.report.tokens.values() if token.category == "ok"]
        middle = np.median([token.indicator for token in ok])
        sound = [token for token in ok if token.indicator >= middle]
        words = [token for token in sound if token.bytes[1:].isalpha()] or sound
        return [token.id for token in words[:: max(len(words) // _CONTROLS, 1)][:_CONTROLS]]

    def _probe(self) -> list[int]:
        if not self._results.probed_reference:
            self._results.probed_reference = least_expected(self._model())
            self._results.save()
        return self._results.probed_reference

    def _model(self) -> LocalModel:
        model = self._get_model()
        assert isinstance(model, LocalModel)
        if model.revision != self._results.revision:
            raise ModelError(f"The files of {model.name} have changed since it was loaded. Load it again.")
        return model
