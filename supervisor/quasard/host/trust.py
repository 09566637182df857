"""Reads files that say what we run, refusing those that another user could have written."""

import os
import shlex
import stat
import sys


class Refused(OSError):
    """A file that is unsafe or unfit to read. The text gives the reason and the fix, not a path."""


def read(path: str, limit: int, *, folders: bool = False) -> bytes:
    """The bytes of a regular file. With `folders`, the folder that holds it must be safe too.

    Raises OSError, whose `strerror` gives the cause.
    """
    # Opening a named pipe would otherwise wait for a writer, for ever.
    flags = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
    fd = os.open(path, flags)
    try:
        status = os.fstat(fd)
        if not stat.S_ISREG(status.st_mode):
            raise Refused(None, "it is not a regular file")
        _check("it", "the file" if not folders else shlex.quote(path), status)
        if folders:
            _check("it", shlex.quote(path), os.lstat(path))
            for folder in {os.path.dirname(path), os.path.dirname(os.path.realpath(path))}:
                _check("its folder", shlex.quote(folder), os.stat(folder))
        with open(fd, "rb", closefd=False) as file:
            data = file.read(min(status.st_size, limit) + 1)
    finally:
        os.close(fd)
    if len(data) > limit:
        raise Refused(None, f"it is larger than the limit of {limit >> 20} MiB")
    return data


if sys.platform == "win32":

    def _check(what: str, target: str, status: os.stat_result) -> None:
        """Mode bits mean nothing here, and a profile's folders are private by inheritance."""

else:

    def _check(what: str, target: str, status: os.stat_result) -> None:
        if status.st_uid not in (os.geteuid(), 0):
            raise Refused(
                None,
                f"{what} belongs to another user (uid {status.st_uid}), who could choose what"
                f" runs as you; use a copy of your own, or run `chown {os.geteuid()}` on {target}",
            )
        mode = status.st_mode
        # In a sticky folder such as /tmp, nobody can replace a file of ours.
        if stat.S_ISLNK(mode) or (stat.S_ISDIR(mode) and mode & stat.S_ISVTX):
            return
        if mode & stat.S_IWOTH or (mode & stat.S_IWGRP and not _is_private(status.st_gid)):
            raise Refused(
                None,
                f"other users can write to {what}, and so choose what runs as you;"
                f" run `chmod go-w` on {target}",
            )

    def _is_private(gid: int) -> bool:
        """Whether the group is this user's own, as with Debian's and Fedora's umask of 002."""
        import grp
        import pwd

        try:
            user, group = pwd.getpwuid(os.geteuid()), grp.getgrgid(gid)
        except KeyError:  # A container's user may have no name.
            return gid == os.getegid() == os.geteuid()
        return group.gr_name in (user.pw_name, "root") and set(group.gr_mem) <= {user.pw_name}
