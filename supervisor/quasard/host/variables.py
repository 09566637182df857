"""The environment variables that a server must not inherit, and how PATHs combine."""

import os
from collections.abc import Mapping

#: Set in every process of a server's tree, so that one that left the session is still found.
TREE_VARIABLE = "QUASAR_TREE"

_NOT_FOR_SERVERS = frozenset(
    {TREE_VARIABLE, "QUASAR_CONFIG"}
    # Variables that describe one shell, and are wrong for any other process.
    | {"_", "SHLVL", "PWD", "OLDPWD"}
    # What a service manager tells the daemon; podman, for one, would act on it.
    | {"NOTIFY_SOCKET", "WATCHDOG_PID", "WATCHDOG_USEC", "LISTEN_PID", "LISTEN_FDS"}
    | {"LISTEN_FDNAMES", "JOURNAL_STREAM", "INVOCATION_ID", "SYSTEMD_EXEC_PID", "MANAGERPID"}
    | {"MEMORY_PRESSURE_WATCH", "MEMORY_PRESSURE_WRITE", "XPC_SERVICE_NAME"}
    | {f"{kind}_DIRECTORY" for kind in ("RUNTIME", "STATE", "CACHE", "LOGS", "CONFIGURATION")}
    | {"CREDENTIALS_DIRECTORY"}
)


def cleaned(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environ.items() if name not in _NOT_FOR_SERVERS}


def join_paths(*paths: str) -> str:
    folders = (folder for path in paths if path for folder in path.split(os.pathsep))
    return os.pathsep.join(dict.fromkeys(folders))
