"""The web app. Run it, with the options of `tokenhue serve`, or import `demo` to launch or mount it yourself."""

import sys

import viz
from viz.cli import main

if __name__ == "__main__":
    main(["serve", *sys.argv[1:]])
else:
    demo = viz.build_app()
