"""A network namespace that holds only loopback, so that no peer can reach or be reached."""

from __future__ import annotations

import subprocess

import psutil

_NETWORK = ("unshare", "--map-root-user", "--net")
# The kernel then ends every process with the benchmark. Some containers forbid the new /proc.
_PROCESSES = ("--pid", "--kill-child", "--mount-proc")
# The shell stays, as the process that reaps orphans.
_SHELL = ("sh", "-c", 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && "$@"; exit $?', "sh")


class Unavailable(Exception):
    """This system does not allow a network namespace."""


def wrapper() -> list[str]:
    """The words to put before a command."""
    for words in ([*_NETWORK, *_PROCESSES, *_SHELL], [*_NETWORK, *_SHELL]):
        try:
            trial = subprocess.run([*words, "true"], capture_output=True, text=True, check=False)
        except OSError as error:
            raise Unavailable(error) from None
        if trial.returncode == 0:
            return words
    raise Unavailable(trial.stderr.strip())


def only_loopback() -> bool:
    """Tunnel devices can appear in every namespace, but they are down."""
    return [name for name, link in psutil.net_if_stats().items() if "up" in link.flags] == ["lo"]
