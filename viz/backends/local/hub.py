"""Downloads from the Hugging Face hub, and says clearly why when it can't."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from huggingface_hub import errors as hub_errors
from huggingface_hub import snapshot_download
from tqdm import tqdm

from viz.backends.model import Progress
from viz.core.errors import ModelError


def download(name: str, revision: str | None, patterns: list[str], progress: Progress | None) -> Path:
    # The hub's own bars would also appear when there is nothing to download.
    with _explaining_hub(name, revision), tqdm(desc=name, total=100, unit="%", delay=1, disable=bool(progress)) as bar:
        reporter = _reporting_to(progress or (lambda stage, share: bar.update(int(100 * (share or 0)) - bar.n)))
        subfolders = None if any("/" in pattern for pattern in patterns) else "*/*"  # a star matches slashes too
        return Path(
            snapshot_download(
                name, revision=revision, allow_patterns=patterns, ignore_patterns=subfolders, tqdm_class=reporter
            )
        )


def _reporting_to(progress: Progress) -> type[Any]:
    class Bar(tqdm):  # type: ignore[misc]
        def __init__(self, *args: Any, **options: Any) -> None:
            self._counts_bytes = options.get("unit") == "B"
            super().__init__(*args, **options | {"disable": True})

        def update(self, n: float | None = 1) -> None:
            self.n += n or 0
            if self._counts_bytes and self.total:
                progress(f"downloading {self.total / 1e6:,.0f} MB", min(self.n / self.total, 1))

    return Bar


@contextmanager
def _explaining_hub(name: str, revision: str | None) -> Iterator[None]:
    unknown = f"There is no model “{name}”, as a folder or on the Hugging Face hub. Check the spelling"
    try:
        yield
    except hub_errors.GatedRepoError as error:
        raise ModelError(
            f"{name} is gated. Accept its terms at huggingface.co/{name}, then sign in with `hf auth login`."
        ) from error
    except hub_errors.RevisionNotFoundError as error:
        raise ModelError(f"{name} has no revision “{revision}”.") from error
    except hub_errors.HFValidationError as error:
        raise ModelError(f"{unknown}: a hub id looks like owner/name.") from error
    except (hub_errors.HfHubHTTPError, hub_errors.LocalEntryNotFoundError) as error:
        response = getattr(error, "response", getattr(error.__cause__, "response", None))
        if response is not None and response.status_code in (401, 403, 404):
            raise ModelError(f"{unknown}; if it is private, sign in with `hf auth login`.") from error
        raise ModelError(
            f"{name} isn't on this computer yet, and the Hugging Face hub can't be reached. "
            "Check the network, or name a model folder."
        ) from error
