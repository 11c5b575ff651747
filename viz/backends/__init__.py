"""Back ends run models and yield traces. None of them writes HTML."""

from os import PathLike, fspath

from viz.backends.model import Model, Progress


def load(
    name: str | PathLike[str],
    *,
    device: str = "auto",
    dtype: str = "auto",
    revision: str | None = None,
    progress: Progress | None = None,
) -> Model:
    """Load a causal language model by hub id or from a folder."""
    if progress:
        progress("starting", None)
    from viz.backends.local.loading import load_local  # brings in torch, which takes seconds

    return load_local(fspath(name), device, dtype, revision, progress)
