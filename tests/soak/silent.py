"""quasard that refuses no call to tell a client of its lost state."""

import runpy
from pathlib import Path

from quasard.routing.servers.lost_state import LostState

LostState.refuse = lambda self, call: False
runpy.run_path(str(Path(__file__).with_name("gauged.py")))
