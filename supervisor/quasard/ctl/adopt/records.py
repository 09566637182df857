"""The record of what `adopt` did, and the backups. Both are private, as they hold secrets."""

from __future__ import annotations

import hashlib
import os
from typing import Any

import msgspec

from quasard.ctl.failure import Failure
from quasard.host.paths import Places, make_private, write_private

VERSION = 1


class MovedEntry(msgspec.Struct):
    """One client entry that `adopt` replaced with a bridge."""

    name: str  # In the client.
    project: str | None
    server: str  # In our file.
    original: dict[str, Any]  # The client's launch fields.
    carried: dict[str, Any]  # The same in our spelling.
    written: dict[str, Any]  # The launch fields that took their place.


class EditedFile(msgspec.Struct):
    """One file that `adopt` changed."""

    path: str
    backup: str  # The name of the backup of its earlier content.
    written: str  # The digest of the content that `adopt` wrote.
    client: str = ""
    moved: list[MovedEntry] = []


class Run(msgspec.Struct):
    """One run of `adopt`: its edit of our file, the servers added, and the clients' files."""

    ours: EditedFile
    added: list[str]
    theirs: list[EditedFile]
    # 0.1.0 wrote no such field, so its runs have the default until `migrate_scopes` has seen them.
    old_scopes: bool = True


class AdoptionRecord(msgspec.Struct):
    """The content of adopted.json: each run not yet undone. Field names are the file's format."""

    version: int = VERSION
    runs: list[Run] = []


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def backup_name(path: str, data: bytes) -> str:
    return backup_name_by_digest(path, digest(data))


def backup_name_by_digest(path: str, of_content: str) -> str:
    return f"{of_content[:12]}-{os.path.basename(path).lstrip('.')}"


class Store:
    """Owns adopted.json and the folder of backups."""

    def __init__(self, places: Places) -> None:
        self.backups = os.path.join(places.state, "backups")
        self._path = os.path.join(places.state, "adopted.json")

    def read(self) -> AdoptionRecord:
        try:
            with open(self._path, "rb") as file:
                record = msgspec.json.decode(file.read(), type=AdoptionRecord)
        except FileNotFoundError:
            return AdoptionRecord()
        except msgspec.DecodeError as error:
            raise Failure(f"{self._path} is damaged ({error}); see {self.backups}") from None
        if record.version > VERSION:
            raise Failure(f"{self._path} was written by a newer Quasar; upgrade")
        return record

    def write(self, record: AdoptionRecord) -> None:
        write_private(self._path, msgspec.json.encode(record, enc_hook=float), fsync=True)

    def back_up(self, path: str, data: bytes) -> None:
        make_private(self.backups)
        write_private(os.path.join(self.backups, backup_name(path, data)), data)

    def before(self, edited: EditedFile, present: bytes) -> bytes | None:
        """The file's earlier bytes, if it is still as we left it and its backup is whole."""
        return (
            self.backup(edited.path, edited.backup) if digest(present) == edited.written else None
        )

    def backup(self, path: str, name: str) -> bytes | None:
        """The bytes of one backup of `path`, if it is there and whole."""
        try:
            with open(os.path.join(self.backups, name), "rb") as file:
                data = file.read()
        except FileNotFoundError:
            return None
        return data if backup_name(path, data) == name else None
