"""Recognises entries that lead to a Quasar daemon, so that no daemon connects to itself."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from urllib.parse import urlsplit

from quasard.config.spec import Command, Http, Remote

# Launchers that run a program on this machine. Through ssh or docker, `quasarctl connect` reaches a
# different daemon.
_RUNNER = re.compile(r"uvx?|pipx|env|cmd|py|pythonw?[\d.]*|quasarctl")


def bridge_arguments(words: Sequence[str]) -> tuple[str | None, str | None] | None:
    """The file and the server that a `quasarctl connect` names, or None for any other command."""
    if "connect" not in words or not _RUNNER.fullmatch(_program(words[0])):
        return None
    for index, word in enumerate(words):
        if _program(word) == "quasarctl" or word.startswith("quasard.ctl"):
            rest = iter(words[index + 1 :])
            break
    else:
        return None
    config, plain = None, []
    for word in rest:
        if word == "--config":
            config = next(rest, None)
        elif word.startswith("--config="):
            config = word.removeprefix("--config=")
        elif word != "--":
            plain.append(word)
    return (config, plain[1] if plain[1:] else None) if plain[:1] == ["connect"] else None


def loop(target: Command | Remote, config: str, socket: str, http: Http | None) -> str | None:
    """How the target would connect the daemon for `config` to itself, if it would."""
    if isinstance(target, Remote):
        if http is None or not _is_listener(target.url, http):
            return None
        return "its url is this daemon's own listener"
    if any(argument.endswith(socket) for argument in target.args):
        return "it dials this daemon's own socket"
    bridge = bridge_arguments([target.command, *target.args])
    if bridge is None:
        return None
    named = bridge[0] or target.env.get("QUASAR_CONFIG")
    if not named:
        return "it would connect this daemon to itself; for another daemon, add --config FILE"
    if os.path.realpath(os.path.join(target.cwd, named)) == os.path.realpath(config):
        return "it would connect this daemon to itself"
    return None


def _program(word: str) -> str:
    return word.replace("\\", "/").rpartition("/")[2].lower().removesuffix(".exe")


def _is_listener(url: str, http: Http) -> bool:
    try:
        parts = urlsplit(url)
        return parts.port == http.port and parts.hostname in (http.host, "localhost", "127.0.0.1")
    except ValueError:  # The URL is incomplete until an agent supplies its variables.
        return False
