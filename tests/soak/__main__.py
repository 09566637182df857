"""Keeps 60 clients calling 14 servers through every fault, and checks that nothing is lost."""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

import trio

from tests.soak.run import soak
from tests.support.harness import Workspace


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
    parser.add_argument("--seconds", type=float, default=30, help="of load (default: 30)")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()

    home = Path(tempfile.mkdtemp(prefix="quasar-soak-"))
    os.environ.clear()
    os.environ.update(HOME=str(home), PATH=os.defpath)
    print(f"Soaking for {options.seconds:g} s with seed {options.seed}, in {home}", flush=True)
    findings = trio.run(soak, Workspace(home / "project"), options.seconds, options.seed)
    print(findings.report())
    if not findings.clean:
        sys.exit(f"The soak failed. Its logs are kept in {home}")
    shutil.rmtree(home)


main()
