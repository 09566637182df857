"""quasard with a classifier that takes every tool to only read, and so shares every server."""

import runpy
from pathlib import Path

from quasard.routing.processes import classify

classify.reads = lambda name, tool: True
runpy.run_path(str(Path(__file__).with_name("gauged.py")))
