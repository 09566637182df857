"""Release 0.1.0, installed from this repository's history."""

import contextlib
import os
import subprocess
import sys
import tempfile

import pytest
from uv import find_uv_bin

from tests.support import outside
from tests.support.harness import ROOT

COMMIT = "3ee845273e2f1f7b1f138fd1df3ef6b10fac67c4"
_SDK = "mcp==2.4.1"  # For `login`.
# Taken before a test hides the home folder, which holds the settings of git and of package indexes.
_INSTALLING = os.environ | {"UV_CACHE_DIR": str(ROOT / ".cache" / "uv")}


def _run(*command):
    return subprocess.run(command, cwd=ROOT, env=_INSTALLING, capture_output=True, text=True)


def _must(*command):
    done = _run(*command)
    assert done.returncode == 0, done.stdout + done.stderr


def _install(folder):
    with tempfile.TemporaryDirectory() as scratch:
        archive = os.path.join(scratch, "quasar_supervisor-0.1.0.tar.gz")
        _must("git", "archive", "--prefix=quasar/", "--output", archive, COMMIT)
        _must(sys.executable, "-m", "venv", "--without-pip", folder)
        _must(find_uv_bin(), "pip", "install", "--python", folder / "bin" / "python", archive, _SDK)


def scripts():
    """The folder of its commands. Skips the test in a shallow clone or an unpacked archive."""
    try:
        _run("git", "cat-file", "-e", f"{COMMIT}^{{tree}}").check_returncode()
    except (FileNotFoundError, subprocess.CalledProcessError):
        pytest.skip(f"needs git, and commit {COMMIT[:7]} in this checkout's history")
    return outside.installed("quasar", (sys.version, COMMIT, _SDK), _install) / "bin"


if __name__ == "__main__":
    with contextlib.suppress(pytest.skip.Exception):
        print(scripts())
