"""Finds the scopes that 0.1.0's adopt wrote, and changes them to `auto`.

Its records do not list them. They do hold each entry and a backup of our file, so its decision is
made again here, by its own rule.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress

from quasard.config import edit, fields, sharing
from quasard.config.fields import Entry
from quasard.ctl.adopt import convert, files, records, scopes
from quasard.ctl.adopt.dialects import DIALECTS
from quasard.ctl.editing import Editable, edit_lock, editable, read_editable
from quasard.host.paths import Places

# These are 0.1.0's tables. They say what it did, so they must not follow later knowledge.
_PER_CONVERSATION = (
    "@playwright/mcp", "playwright-mcp", "mcp-server-playwright", "playwright-mcp-server",
    "mcp/playwright", "playwright/mcp", "server-puppeteer", "mcp-server-puppeteer", "mcp/puppeteer",
    "chrome-devtools-mcp", "mcp-selenium", "mcp-server-browserbase", "serena", "serena-agent",
    "serena-mcp-server", "server-sequential-thinking", "mcp-server-sequential-thinking",
    "mcp/sequentialthinking",
)  # fmt: skip
_FOLDER_INDEPENDENT = (
    "server-memory", "server-everything", "server-github", "server-gitlab", "server-slack",
    "server-brave-search", "brave-search-mcp-server", "server-google-maps", "server-postgres",
    "mcp-server-time", "mcp-server-fetch", "github-mcp-server", "context7-mcp", "tavily-mcp",
    "exa-mcp-server", "firecrawl-mcp", "notion-mcp-server", "duckduckgo-mcp-server", "mcp-remote",
    "quasar-toolbox",
)  # fmt: skip
_ENDING = r"(?:(?:@|:|==|>=)[\w.^~-]*|\.(?:exe|cmd|git)|(?:/dist|/build)?/(?:index|cli)\.js)?"
_RELATIVE = re.compile(r"(?:--?[\w-]+=)?\.\.?(?:[/\\:]|$)")

# The servers whose scope adopt wrote, each with its command. A remote one has none.
_Scoped = dict[str, str | None]


def migrate(places: Places) -> list[str]:
    """The names changed. Raises only while the file is still as it was."""
    with edit_lock(places):
        store, ours = records.Store(places), read_editable(places.config)
        record = store.read()
        if ours.on_disk is not None:
            store.back_up(ours.path, ours.on_disk)
        scoped = _replay(places, store, record.runs)
        if changed := list(_still_scoped(ours, scoped)):
            if files.why_not_editable(ours.path):
                return []
            edit.save(ours.path, _with_auto(ours, scoped), was=ours.on_disk)
        # The record comes last. Until it is written, the next start repeats the steps above, and
        # they give the same result.
        with suppress(OSError):
            store.write(record)
        return changed


def _replay(places: Places, store: records.Store, runs: list[records.Run]) -> _Scoped:
    """The scopes to change. Each run is rewritten as if it had written `auto` from the start.

    Otherwise `adopt --undo` would take the migration for the user's edit, and undoing only a later
    run would bring back the scopes of an earlier one from its backup.
    """
    needed = {
        moved.server
        for run in runs
        for file, moved, entry in _moves(run)
        if scopes.needs_own_scope(places, DIALECTS[file.client], file.path, moved.project, entry)
    }
    scoped: _Scoped = {}
    for run in runs:
        own = run.ours
        before = _backup(store, own.path, own.backup)
        if before is not None:
            scoped = _still_scoped(before, scoped)
            if scoped:
                data = _with_auto(before, scoped)
                store.back_up(own.path, data)
                own.backup = records.backup_name(own.path, data)
        if run.old_scopes:
            scoped |= {name: it for name, it in _scoped_by(run, before) if name not in needed}
        # What a run wrote has a backup if the next run, or this migration, found it unchanged.
        after = _backup(store, own.path, records.backup_name_by_digest(own.path, own.written))
        if after is not None:
            own.written = records.digest(_with_auto(after, scoped))
        run.old_scopes = False
    return scoped


def _moves(run: records.Run) -> Iterator[tuple[records.EditedFile, records.MovedEntry, Entry]]:
    for file in run.theirs:
        for moved in file.moved:
            yield file, moved, fields.normalize(moved.carried, lambda _: None)


def _backup(store: records.Store, path: str, name: str) -> Editable | None:
    data = store.backup(path, name)
    return None if data is None else editable(path, data)


def _scoped_by(run: records.Run, before: Editable | None) -> Iterator[tuple[str, str | None]]:
    """0.1.0 scoped the servers that it added, and the equal ones that it found under `auto`."""
    unscoped = set(run.added)
    for name, found in before.entries.items() if before else ():
        if not found.problem and found.raw.get("scope") in (None, "auto"):
            unscoped.add(name)
    for file, moved, entry in _moves(run):
        in_project = DIALECTS[file.client].starts_in_project
        if moved.server in unscoped and in_project and _got_project(entry):
            yield moved.server, entry.get("command")


def _got_project(entry: Entry) -> bool:
    if _is_one_of(_PER_CONVERSATION, entry):
        return False
    if sharing.mentions_its_folder(entry) or scopes.varies_by_agent(entry):
        return True
    if "url" in entry or "cwd" in entry:
        return False
    relative = any(map(_RELATIVE.match, entry.get("args", ())))
    return relative or not _is_one_of(_FOLDER_INDEPENDENT, entry)


def _is_one_of(names: tuple[str, ...], entry: Entry) -> bool:
    words = "\n".join([entry.get("command", ""), *entry.get("args", ())])
    pattern = rf"(?m)(?:^|/)(?:{'|'.join(names)}){_ENDING}$"
    return re.search(pattern, words.replace("\\", "/").lower()) is not None


def _still_scoped(file: Editable, scoped: _Scoped) -> _Scoped:
    """Leaves out what the user has since given another scope, or replaced with another program."""
    return {
        name: scoped[name]
        for name, found in file.entries.items()
        if name in scoped and not found.problem and found.raw.get("scope") == "project"
        if convert.words_of(found.raw)[:1] == ([scoped[name]] if scoped[name] else [])
    }


def _with_auto(file: Editable, scoped: _Scoped) -> bytes:
    # If the field were removed, a `defaultScope` of "shared" would cost the entry its folder.
    names = _still_scoped(file, scoped)
    return file.edited({(*file.entries[name].path, "scope"): "auto" for name in names})
