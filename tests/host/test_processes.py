import os
import runpy
import subprocess
import sys

from quasard.host.posix import processes
from tests.support.harness import alive, until


def through_psutil(monkeypatch):
    """The module as macOS has it."""
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        return runpy.run_path(processes.__file__)


def test_both_ways_to_read_the_table_agree(tmp_path, monkeypatch):
    (program := tmp_path / "a) Z 1 (b").symlink_to("/bin/sh")
    ways = [vars(processes), through_psutil(monkeypatch)]
    with subprocess.Popen(
        [program, "-c", "echo; read line"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={"NOT_MARK": "1", "MARK": "2"},
        start_new_session=True,
    ) as child:
        child.stdout.readline()
        for way in ways:
            [seen] = way["Table"]().family([child.pid])
            assert (seen.pid, seen.parent, seen.session) == (child.pid, os.getpid(), child.pid)
            assert seen.started == way["read_process"](child.pid).started
            assert way["variable"](child.pid, "MARK") == "2"
        child.kill()
        until(lambda: not alive(child.pid))
        assert [way["read_process"](child.pid) for way in ways] == [None, None]
