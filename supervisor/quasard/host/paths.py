"""Where the file is, and where everything that belongs to its daemon lives.

Agents start the bridge with most variables stripped, so every place here follows from the home
folder and the file's path alone. The bridge imports this module: keep it quick to import.
"""

from __future__ import annotations

import os
import stat
import sys
from _blake2 import blake2b  # hashlib would load OpenSSL.

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

PROJECT_FOLDER = ".quasar"
_FILE = os.path.join(PROJECT_FOLDER, "mcp.json")
_LONGEST_SOCKET_PATH = 103  # sun_path on macOS, less its NUL; Linux has four bytes more.
_PLAIN = frozenset("abcdefghijklmnopqrstuvwxyz0123456789_-")
_WINDOWS_DEVICES = frozenset({"con", "prn", "aux", "nul", "com", "lpt"})
_MODULES = {
    "quasarctl": "quasard.ctl.main",
    "quasard": "quasard.daemon.main",
    "quasar-toolbox": "quasar_servers.toolbox.stdio",
}


def home() -> str:
    return os.path.realpath(os.path.expanduser("~"))


def user_config() -> str:
    return os.path.join(home(), _FILE)


def find_config(explicit: str | None) -> tuple[str, bool]:
    """The absolute path of the file in use, which may not exist, and whether someone named it."""
    if named := explicit or os.environ.get("QUASAR_CONFIG"):
        return _canonical(named), True
    try:
        folder = os.getcwd()
    except FileNotFoundError:
        return user_config(), False
    while not os.path.lexists(candidate := os.path.join(folder, _FILE)):
        folder, child = os.path.split(folder)
        if not child:
            return user_config(), False
    return _canonical(candidate), False


def _canonical(config: str) -> str:
    """Resolve links down to the workspace, and none below it.

    Dotfile managers link `.quasar` or the file itself elsewhere. That moves neither the workspace
    nor the sockets, even when the link is pointed somewhere new.
    """
    folder, name = os.path.split(os.path.abspath(os.path.expanduser(config)))
    parent, last = os.path.split(folder)
    if last == PROJECT_FOLDER:
        return os.path.join(os.path.realpath(parent), last, name)
    return os.path.join(os.path.realpath(folder), name)


class Places:
    """The paths of the sockets, lock, logs and records of the daemon that serves `config`."""

    def __init__(self, config: str) -> None:
        self.config = _canonical(config)
        folder = os.path.dirname(self.config)
        parent, last = os.path.split(folder)
        self.workspace = parent if last == PROJECT_FOLDER else folder

        own = home()
        identity = os.path.normcase(self.config)
        self.is_users = identity == os.path.normcase(os.path.join(own, _FILE))
        digest = _digest(f"{os.path.normcase(own)}\0{identity}")
        #: Names this file among the user's others, in folder and service names.
        self.key = (
            "user" if self.is_users else f"{_slug(os.path.basename(self.workspace))}-{digest}"
        )

        self.state = os.path.join(own, ".local", "state", "quasar", self.key)
        self.lock = os.path.join(self.state, "lock")
        self.logs = os.path.join(self.state, "logs")
        self.catalogs = os.path.join(self.state, "catalogs")
        self.daemon_log = os.path.join(self.state, "daemon.log")

        self._private = [os.path.dirname(self.state), self.state, self.logs, self.catalogs]
        if sys.platform == "win32":
            prefix = rf"\\.\pipe\quasar-{digest}-"
        else:
            prefix = self.state + "/"
            if len(os.fsencode(prefix + "mcp.sock")) > _LONGEST_SOCKET_PATH:
                # One level only: /tmp is sticky, so nobody else can swap a folder that we own.
                short = f"/tmp/quasar-{os.geteuid()}-{digest}"
                self._private.append(short)
                prefix = short + "/"
        self.agent_socket = prefix + "mcp.sock"
        self.control_socket = prefix + "ctl.sock"

    def server_log(self, name: str) -> str:
        return os.path.join(self.logs, file_name(name) + ".log")

    def prepare(self) -> None:
        """Create the private folders. Raises OSError if one of them is someone else's."""
        for folder in self._private:
            make_private(folder)


def make_private(folder: str) -> None:
    """See that `folder` exists, is this user's, and is closed to all others."""
    os.makedirs(folder, 0o700, exist_ok=True)
    if sys.platform != "win32":  # There, the profile's access list is inherited.
        link, target = os.lstat(folder), os.stat(folder)
        if others := {link.st_uid, target.st_uid} - {os.geteuid()}:
            raise PermissionError(
                f"{folder} belongs to another user (uid {others.pop()}); remove it and try again"
            )
        if stat.S_IMODE(target.st_mode) != 0o700:
            os.chmod(folder, 0o700)


def file_name(name: str) -> str:
    """A name that no other server's shares, even where the file system ignores case."""
    if (
        0 < len(name) <= 64
        and _PLAIN.issuperset(name)
        and name.rstrip("0123456789") not in _WINDOWS_DEVICES
    ):
        return name
    return f"{_slug(name)}+{_digest(name)}"


def _slug(text: str) -> str:
    return "".join(c if c in _PLAIN else "_" for c in text[:20].lower())


def _digest(text: str) -> str:
    return blake2b(text.encode("utf-8", "surrogatepass"), digest_size=8).hexdigest()


def open_private(path: str, flags: int) -> int:
    """An `opener` for `open` that creates files which only their owner can read."""
    return os.open(path, flags, 0o600)


def write_private(
    path: str,
    data: bytes,
    *,
    fsync: bool = False,
    before_replace: Callable[[str], None] | None = None,
) -> None:
    """Replace `path` atomically, so that a reader never sees half a file, even on a full disk.

    The new file has mode 600. `before_replace` gets the path of the finished temporary file; if
    it raises, `path` stays as it was.
    """
    temporary = f"{path}.{os.urandom(4).hex()}.tmp"
    try:
        with open(temporary, "xb", opener=open_private) as file:
            file.write(data)
            if fsync:
                file.flush()
                os.fsync(file.fileno())
        if before_replace is not None:
            before_replace(temporary)
        os.replace(temporary, path)
    finally:
        if os.path.exists(temporary):
            os.unlink(temporary)


def launcher(script: str) -> list[str]:
    """The absolute command for one of our scripts, in a form that outlasts an upgrade."""
    import sysconfig

    folders = [
        sysconfig.get_path("scripts"),
        sysconfig.get_path("scripts", sysconfig.get_preferred_scheme("user")),
    ]
    called_from, called_as = os.path.split(os.path.abspath(sys.argv[0]))
    if called_as.removesuffix(".exe") in _MODULES:
        # Installers put a stable symlink on PATH, to a folder that an upgrade may replace.
        folders.insert(0, called_from)
    for folder in folders:
        path = os.path.join(folder, script + (".exe" if sys.platform == "win32" else ""))
        if os.path.isfile(path):
            return [path]
    return module_command(_MODULES[script])


def module_command(module: str) -> list[str]:
    """The command that runs `module`, safe from a file of the same name in the current folder."""
    return [sys.executable, "-P", "-m", module]
