"""Finds the program that a server's `command` means, or says why there is none."""

from __future__ import annotations

import errno
import os
import sys
from collections.abc import Mapping


class SpawnError(Exception):
    """A server could not be started. The text names the cause."""


def resolve(command: str, env: Mapping[str, str], cwd: str) -> str:
    """The absolute path of `command`, as a process with this environment and folder finds it."""
    return locate(command, env, cwd)[0]


def locate(command: str, env: Mapping[str, str], cwd: str) -> tuple[str, Mapping[str, str]]:
    """Like `resolve`, together with the environment that the program needs in order to run."""
    if not os.path.isdir(cwd):
        raise SpawnError(f"its working folder {cwd} does not exist")
    if sys.platform == "win32":
        env = {name.upper(): value for name, value in env.items()}  # "Path" overrides "PATH".
    executable = _find(command, env, cwd)
    if executable is None:
        raise SpawnError(_why_not(command, env, cwd))
    interpreter = _interpreter(executable)
    if interpreter is None or _find(interpreter, env, cwd):
        return executable, env
    # Users name nvm's npx by its full path, but its shebang looks for `node` on PATH, and that
    # `node` is in the same folder.
    beside = {**env, "PATH": os.pathsep.join([*_path(env), os.path.dirname(executable)])}
    if _find(interpreter, beside, cwd):
        return executable, beside
    if interpreter.endswith("\r"):
        raise SpawnError(f"{executable} has Windows line ends, which break its first line")
    raise SpawnError(f"{executable} needs an interpreter: {_why_not(interpreter, env, cwd)}")


def refused(executable: str, error: OSError | ValueError) -> SpawnError:
    """The error for a program that was found, and that the system would not run."""
    if isinstance(error, ValueError):
        return SpawnError(f"cannot run {executable}: an argument or variable is unusable: {error}")
    hint = "; a script needs a first line such as #!/bin/sh" if error.errno == errno.ENOEXEC else ""
    return SpawnError(f"cannot run {executable}: {error.strerror}{hint}")


def _path(env: Mapping[str, str]) -> list[str]:
    return env.get("PATH", os.defpath).split(os.pathsep)


def _candidates(command: str, env: Mapping[str, str], cwd: str) -> list[str]:
    folders = [""] if os.path.dirname(command) else _path(env)
    paths = [os.path.join(cwd, folder, command) for folder in folders]
    if sys.platform == "win32":
        # Beside npx.cmd lies a shell script named npx, which Windows cannot run.
        suffixes = env.get("PATHEXT", ".COM;.EXE;.BAT;.CMD").lower().split(";")
        if os.path.splitext(command)[1].lower() not in filter(None, suffixes):
            paths = [path + suffix for path in paths for suffix in suffixes if suffix]
        return [os.path.normpath(path.replace('"', "")) for path in paths]
    # Symlinks are not resolved: a virtual environment's python is one.
    return [path if "/../" in path else os.path.normpath(path) for path in paths]


def _find(command: str, env: Mapping[str, str], cwd: str) -> str | None:
    for path in _candidates(command, env, cwd):
        if os.path.isfile(path) and os.access(path, os.X_OK):
            return path
    return None


def _why_not(command: str, env: Mapping[str, str], cwd: str) -> str:
    candidates = _candidates(command, env, cwd)
    for path in candidates:
        if os.path.isfile(path):
            return f"{path} is not executable; run chmod +x on it, or name its interpreter"
    if not os.path.dirname(command):
        reason = f"command {command!r} not found; looked in {os.pathsep.join(_path(env))}"
    elif os.path.isdir(candidates[0]):
        reason = f"{candidates[0]} is a folder, not a program"
    else:
        reason = f"command not found: there is no {os.path.join(cwd, command)}"
    program, _, arguments = command.partition(" ")
    if arguments and _find(program, env, cwd):
        reason += '; "command" is the program alone, and its arguments belong in "args"'
    return reason


def _interpreter(executable: str) -> str | None:
    """The program that a script's shebang names, if the shebang has a simple form."""
    if sys.platform == "win32":
        return None
    try:
        with open(executable, "rb") as file:
            line = file.readline(256)
    except OSError:
        return None
    if not (line.startswith(b"#!") and line.endswith(b"\n")):
        return None
    match [word for word in os.fsdecode(line[2:-1]).replace("\t", " ").split(" ") if word]:
        case ["/usr/bin/env", program] if not program.startswith("-"):
            return program
        case [program, *_] if program.startswith("/"):
            return program
    return None
