"""Starts the web app. Takes the same options as `tokenhue serve`."""

import sys

from viz.cli import main

if __name__ == "__main__":
    main(["serve", *sys.argv[1:]])
