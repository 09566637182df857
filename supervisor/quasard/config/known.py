"""Finds a server in `known_servers.toml` by the words of its command."""

from __future__ import annotations

import os
import re
import tomllib
from collections.abc import Collection, Sequence
from functools import cache

from quasard.config.spec import Known

_VERSION = re.compile(r"(?<=\w)(?:\[[\w,-]*\])?(?:(?:@|==|>=|~=|:)[\w.:^~*@+-]*)?$")
_EXTENSION = re.compile(r"\.(?:exe|cmd|git)$|(?:/dist|/build)?/(?:index|cli)\.js$")
_INSTALLED = re.compile(r"(?:^|/)node_modules/(?:\.bin/)?((?:@[^/]+/)?[^/]+)(?!.*/node_modules/)")
_REGISTRY = re.compile(r"^\w[^/]*\.[^/]+/")
# The words that may come before a package's name, and the options of theirs that take no value.
_LAUNCHERS = frozenset(
    {
        "npx",
        "npm",
        "exec",
        "pnpm",
        "pnpx",
        "dlx",
        "yarn",
        "bunx",
        "uvx",
        "uv",
        "tool",
        "run",
        "pipx",
    }
    | {"cmd", "/c", "node", "bun"}
)
_FLAGS = frozenset({"-y", "--yes", "-q", "--quiet", "--silent", "--offline", "--no-install", "--"})


@cache
def _table() -> dict[str, Known]:
    with open(os.path.join(os.path.dirname(__file__), "known_servers.toml"), "rb") as file:
        rows = tomllib.load(file)["server"]
    return {
        name: Known(
            row["reason"],
            row["stateful"],
            row.get("folder", True),
            tuple(row.get("variables", ["*"])),
            tuple(row.get("stateful_with", ())),
        )
        for row in rows
        for name in row["names"]
    }


def find(words: Sequence[str], variables: Collection[str]) -> Known | None:
    """`words` are the command and its arguments, and `variables` the names that it is given.

    Any word that ends in a stateful server's name is enough. For a stateless one, the word must be
    the program that runs, since a mistake in that direction would share somebody's state.
    """
    names = list(map(_without_version, words))
    for name in names:
        parts = _EXTENSION.sub("", name).split("/")[-3:]
        for ending in ("/".join(parts[start:]) for start in range(len(parts))):
            if (row := _table().get(ending)) and row.stateful:
                return row
    row = _table().get(_program(names))
    given = {*variables, *(word.partition("=")[0] for word in words)}
    if row is not None and (switch := next((s for s in row.stateful_with if s in given), None)):
        return Known(f"keeps state with {switch}", stateful=True)
    return row


def is_name(word: str) -> bool:
    """Whether the word is the package or the image of a known server."""
    return _REGISTRY.sub("", _without_version(word)) in _table()


def _without_version(word: str) -> str:
    return _VERSION.sub("", word.replace("\\", "/").lower())


def _program(names: list[str]) -> str:
    """The package, executable or image that a command runs, or "" if that is not plain to see."""
    command = _EXTENSION.sub("", names[0]).rpartition("/")[2]
    if command in ("docker", "podman") and "--entrypoint" not in " ".join(names):
        images = (_REGISTRY.sub("", name) for name in names if "/" in name)
        return next((image for image in images if image in _table()), "")
    if re.fullmatch(r"python[\d.]*", command):
        return names[2].replace("_", "-") if names[1:2] == ["-m"] and names[2:] else ""
    if command not in _LAUNCHERS:
        return command
    word = next((name for name in names[1:] if name not in _LAUNCHERS | _FLAGS), "")
    installed = _INSTALLED.search(word)
    return installed[1] if installed else word
