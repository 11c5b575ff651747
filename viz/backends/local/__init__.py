"""Models that run in this process, on torch and transformers."""

import os
import threading

# Left to itself, transformers fetches compiled kernels from the hub for some families, and runs them.
os.environ.setdefault("USE_HUB_KERNELS", "NO")

# While transformers builds a model it changes torch's default type for the whole process, so no other model may run.
TORCH_LOCK = threading.Lock()
