"""What a visitor may ask of the app. docs/sharing.md and docs/formats.md list these."""

from contextlib import closing

from viz.backends.scoring import Scoring
from viz.core.errors import InputError
from viz.core.reply import Work
from viz.core.settings import Settings

MB = 2**20
MAX_REQUEST_BYTES = 64 * MB
MAX_OPENED_BYTES, MAX_OPENED_BYTES_SHARED = 256 * MB, 32 * MB
MAX_TEXT_BYTES = 2 * MB
MAX_SAVED_BYTES_EACH = 500 * MB
MAX_FILES_EACH, MAX_FILE_BYTES_IN_ALL = 8, 2048 * MB  # uploads and downloads that are kept on disk

MAX_REQUESTS_EACH, RATE_SECONDS = 1000, 10  # room for dragging a slider in the inspector
MAX_JOBS, MAX_JOBS_EACH = 64, 6  # events that use a model, or read or write a file
MAX_EVENTS, MAX_EVENTS_EACH = 192, 24

MAX_MESSAGE_CHARACTERS = 1_000_000
MAX_NAME_CHARACTERS = 500  # of a model or a server
MAX_IMPORTED_MESSAGES = 1000
MAX_REPLY_TOKENS = 16_384
MAX_INSPECTOR_ROWS = 100
MAX_SCORED_TOKENS = 500_000  # at 5 alternatives; a browser can't hold many more
MAX_LISTED_ITEMS = 20_000
_MAX_CONTEXT_IDS = 5_000_000  # each item's JSON repeats the context


def check_length(text: object, subject: str, limit: int = MAX_MESSAGE_CHARACTERS) -> str:
    if not isinstance(text, str):
        raise InputError(f"{subject} must be text.")
    if len(text) > limit:
        raise InputError(f"{subject} has {len(text):,} characters, and the limit is {limit:,}.")
    return text


def check_settings(settings: Settings) -> Settings:
    if settings.max_tokens > MAX_REPLY_TOKENS:
        raise InputError(f"The length limit is at most {MAX_REPLY_TOKENS:,} here. Continue goes on from there.")
    return settings


def within_limits(work: Work, *scorings: Scoring, items: int = 1) -> Work:
    """Refuses at once, or as soon as a server has said how many tokens the texts have. They are some of `items`."""
    for scoring in scorings:
        _check_scoring(scoring, items)

    def checking() -> Work:
        unknown = [scoring for scoring in scorings if not any(scoring.ids)]
        with closing(work):
            for _ in work:
                for scoring in [scoring for scoring in unknown if any(scoring.ids)]:
                    _check_scoring(scoring, items)
                    unknown.remove(scoring)
                yield

    return checking()


def _check_scoring(scoring: Scoring, items: int) -> None:
    first = scoring.replies[0]
    tokens, limit = sum(map(len, scoring.ids)), MAX_SCORED_TOKENS * 5 // max(first.settings.alternatives, 5)
    if tokens > limit:
        raise InputError(f"This has {tokens:,} tokens, and the app takes {limit:,}. Use the tokenhue command.")
    if items * min(len(reply.metadata.context_ids) for reply in scoring.replies) > _MAX_CONTEXT_IDS:
        raise InputError("This context is too long for so many items. Shorten it, or use the tokenhue command.")
