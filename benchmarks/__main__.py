"""Prints the benchmark table as Markdown."""

import argparse
import os
from importlib import import_module

GROUPS = {
    "decode": "engine",
    "llama_cpp": "engine",
    "limit": "engine",
    "fused": "engine",
    "drafts": "engine",
    "reuse": "engine",
    "batch": "engine",
    "score": "engine",
    "streaming": "browser",
    "history": "browser",
    "store": "store",
    "memory": "memory",
    "audit": "vocabulary",
    "classes": "vocabulary",
    "server": "remote",
    "visitors": "remote",
    "start_up": "interfaces",
    "scoring": "interfaces",
    "exports": "interfaces",
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"any of: {', '.join(GROUPS)} (default: all)")
    chosen = parser.parse_args().groups or list(GROUPS)
    if unknown := set(chosen) - set(GROUPS):
        parser.error(f"no such group: {', '.join(unknown)}")
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    print("| Work | Tokenhue | Baseline | Ratio | Must; aim |\n|---|--:|--:|--:|---|", flush=True)
    for group in chosen:
        for row in getattr(import_module(f"benchmarks.{GROUPS[group]}"), group)():
            print(row, flush=True)
