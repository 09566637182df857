"""With Quasar's defaults, each of several agents gets what its own process would have given it."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.interop.differential import GROUPS
from tests.interop.differential_scripts import SCRIPTS
from tests.interop.transparency import Known, unexplained
from tests.support.agent import MODERN
from tests.support.harness import ROOT

CASES = [
    *((script, group) for script in SCRIPTS for group in ("two-alike", "three-mixed")),
    # These servers could be shared, so what splits their agents matters.
    ("filesystem", "two-roots"),
    *((script, "three-apart") for script in ("filesystem", "memory", "git")),
]
RESULT_TYPE = Known(".* > result > resultType", "every modern result has one", through="complete")


@pytest.fixture(scope="module")
def alone():
    """What to put before a command, for it to have only loopback and to leave no process."""
    unshare, ip = shutil.which("unshare"), shutil.which("ip") or shutil.which("/sbin/ip")
    if not (unshare and ip and shutil.which("git", path=os.defpath)):
        pytest.skip("needs Linux, with unshare (util-linux), ip (iproute2) and git")
    spaces = ["--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    # The shell stays, as the process that reaps orphans.
    prefix = [unshare, *spaces, "sh", "-c", '"$0" link set lo up && "$@"; exit', ip]
    tried = subprocess.run([*prefix, "true"], capture_output=True, text=True)
    if tried.returncode:
        pytest.skip(f"cannot make a namespace: {tried.stderr}")
    return prefix


@pytest.mark.parametrize(("script", "group"), CASES)
def test_quasar_gives_what_private_processes_give(alone, tmp_path_factory, script, group):
    entry = json.dumps(SCRIPTS[script].entry())

    def play(way, home):
        environment = [f"HOME={home}", f"TMPDIR={home}", f"PATH={os.defpath}", "SHELL=/bin/sh"]
        player = [sys.executable, "-m", "tests.interop.differential", script, group, way, entry]
        done = subprocess.run(
            [*alone, "env", "-i", *environment, *player],
            cwd=ROOT,
            env={},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=150,
        )
        assert done.returncode == 0, f"{way}:\n{done.stderr[-5000:]}"
        (home / "report.json").write_text(done.stdout)  # To read after a failure.
        return json.loads(done.stdout)

    ways = ("private", "quasar")
    with ThreadPoolExecutor() as pool:
        private, quasar = pool.map(play, ways, [tmp_path_factory.mktemp(way) for way in ways])

    # Two equal errors must not pass.
    assert [(name, miss) for name in private for miss in private[name]["unmet"]] == []
    for person in GROUPS[group]:
        assert (quasar[person.name]["seen"]["opening"]["revision"] == MODERN) == person.dual_era
    differences = [
        f"{name} > {path}\n  private: {before!r:.600}\n  quasar:  {after!r:.600}"
        for name in private
        for path, before, after in unexplained(
            private[name]["seen"], quasar[name]["seen"], [RESULT_TYPE]
        )
    ]
    assert not differences, "\n".join(differences)
