"""Prints the benchmark table as Markdown."""

import argparse
import os
from importlib import import_module

from benchmarks.harness import MODEL_FILTER

GROUPS = {
    "decode": "engine",
    "llama_cpp": "engine",
    "limit": "engine",
    "fused": "engine",
    "drafts": "engine",
    "reuse": "engine",
    "batch": "engine",
    "score": "engine",
    "score_long": "engine",
    "choices": "datasets",
    "sentences": "datasets",
    "items": "datasets",
    "concurrency": "datasets",
    "crowd": "engine",
    "beside": "engine",
    "first_token": "first_token",
    "alternatives": "why",
    "attribution": "why",
    "sources": "why",
    "streaming": "browser",
    "history": "browser",
    "store": "store",
    "memory": "memory",
    "audit": "vocabulary",
    "classes": "vocabulary",
    "server": "remote",
    "visitors": "remote",
    "interfaces": "interfaces",
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"any of: {', '.join(GROUPS)} (default: all)")
    parser.add_argument(
        "--model", default="", help="where a group has several models, only those with this in the name"
    )
    arguments = parser.parse_args()
    chosen, os.environ[MODEL_FILTER] = arguments.groups or list(GROUPS), arguments.model
    if unknown := set(chosen) - set(GROUPS):
        parser.error(f"no such group: {', '.join(unknown)}")
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    heading = None
    for group in chosen:
        for row in getattr(import_module(f"benchmarks.{GROUPS[group]}"), group)():
            if row.heading != heading:
                print(f"\n{(heading := row.heading)}")
            print(row, flush=True)
