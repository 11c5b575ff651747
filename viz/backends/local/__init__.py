"""Models that run in this process, on torch and transformers."""

import os

# Left to itself, transformers fetches compiled kernels from the hub for some families, and runs them.
os.environ.setdefault("USE_HUB_KERNELS", "NO")
