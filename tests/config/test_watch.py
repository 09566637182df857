import errno
import math
import os
import shutil
from contextlib import asynccontextmanager

import pytest
import trio

from quasard.config import watch
from quasard.config.file_snapshot import snapshot_glob
from quasard.config.watch import Watcher


@pytest.fixture(autouse=True)
def events_only(monkeypatch):
    """Without its safety nets, the watcher reports only what events have led it to."""
    monkeypatch.setattr(watch, "_RECHECK_SECONDS", 3600)
    monkeypatch.setattr(watch, "_POLL_SECONDS", 3600)
    monkeypatch.setattr(watch, "_IDLE_SECONDS", 0.01)


@asynccontextmanager
async def watching(files=(), globs=()):
    """Yields the watcher, and a function that waits until it has reported the present state."""
    watcher = Watcher()
    watcher.follow(map(str, files), globs)
    send, receive = trio.open_memory_channel(math.inf)

    def on_change(keys):
        for key in keys:
            send.send_nowait((key, content(key)))

    async def reported(key):
        with trio.fail_after(30):
            while await receive.receive() != (str(key), content(str(key))):
                pass

    async with trio.open_nursery() as nursery:
        nursery.start_soon(watcher.run, on_change)
        yield watcher, reported, receive
        nursery.cancel_scope.cancel()


def content(key):
    if "\0" in key:
        return sorted(snapshot_glob(*key.split("\0")).files.items())
    try:
        with open(key) as file:
            return file.read()
    except OSError:
        return None


def in_place(path, text):
    path.write_text(text)


def by_rename(path, text):
    path.with_name("draft").write_text(text)
    path.with_name("draft").replace(path)


def deleted_first(path, text):
    path.unlink()
    path.write_text(text)


def folder_deleted_first(path, text):
    shutil.rmtree(path.parent)
    path.parent.mkdir()
    path.write_text(text)


def folder_swapped(path, text):
    path.parent.rename(path.parent.with_name(f"before-{text}"))
    path.parent.mkdir()
    path.write_text(text)


@pytest.fixture
def file(tmp_path):
    path = tmp_path.resolve() / "a földer" / ".quasar" / "mcp.json"
    path.parent.mkdir(parents=True)
    path.write_text("first")
    return path


@pytest.mark.parametrize("through", ["itself", "a link", "a linked folder"])
@pytest.mark.parametrize(
    "save", [in_place, by_rename, deleted_first, folder_deleted_first, folder_swapped]
)
async def test_every_way_of_saving_is_seen_again_and_again(file, tmp_path, save, through):
    followed = file if through == "itself" else tmp_path / "link"
    if through == "a link":
        followed.symlink_to(file)
    elif through == "a linked folder":
        followed.symlink_to(file.parent)
        followed /= file.name
    async with watching([followed]) as (_, reported, _):
        for round in range(4):
            save(file, f"save-{round}")
            await reported(followed)
            in_place(file, f"and-then-{round}")
            await reported(followed)


async def test_a_link_that_is_pointed_elsewhere_is_followed(file, tmp_path):
    link, other = tmp_path / "link", tmp_path / "other" / "file"
    link.symlink_to(file)
    other.parent.mkdir()
    other.write_text("other")
    async with watching([link]) as (_, reported, _):
        file.write_text("second")
        await reported(link)
        (tmp_path / "new").symlink_to("other/file")
        (tmp_path / "new").replace(link)
        await reported(link)
        other.write_text("edited")
        await reported(link)


async def test_a_file_is_awaited_in_folders_that_do_not_exist_yet(file):
    async with watching([file]) as (_, reported, _):
        for text in ("second", "third"):
            shutil.rmtree(file.parents[1])
            await reported(file)
            file.parent.mkdir(parents=True)
            file.write_text(text)
            await reported(file)


async def test_a_save_right_after_follow_is_seen_and_a_dropped_file_is_not(file, tmp_path):
    async with watching([file]) as (watcher, _, reports):
        for round in range(20):
            new = tmp_path / f"folder-{round}" / "file"
            new.parent.mkdir()
            watcher.follow([str(new)], [])
            file.write_text(str(round))
            new.write_text("")
            with trio.fail_after(30):
                while (key := (await reports.receive())[0]) != str(new):
                    assert key != str(file)


async def test_a_glob_sees_new_changed_and_deleted_files_in_new_folders(tmp_path):
    glob = (str(tmp_path), "**/*.py")
    module = tmp_path / "a" / "b" / "m.py"
    async with watching(globs=[glob]) as (_, reported, _):
        module.parent.mkdir(parents=True)
        for change in (module.touch, lambda: module.write_text("x"), module.unlink):
            change()
            await reported(Watcher.key(*glob))


@pytest.mark.parametrize(
    ("glob", "matches"),
    [
        ("*.py", "a.py"),
        ("./a.py", "a.py"),
        ("**/*.py", "a.py src/b.py src/deep/c.py"),
        ("src", "src/b.py src/deep/c.py src/notes.txt"),
        ("src/*/*.py", "src/deep/c.py"),
        (".*", ".env"),
        ("node_modules/dep/*.py", "node_modules/dep/d.py"),
        ("absent/**", ""),
    ],
)
def test_what_a_glob_covers(tmp_path, glob, matches):
    names = "a.py .env src/b.py src/.b.py.swp src/b.py~ src/notes.txt src/deep/c.py .git/e.py"
    for name in [*names.split(), "node_modules/dep/d.py", ".venv/f.py", "src/__pycache__/g.py"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "src" / "loop").symlink_to(tmp_path)
    snapshot = snapshot_glob(str(tmp_path), glob)
    assert sorted(os.path.relpath(path, tmp_path) for path in snapshot.files) == matches.split()
    assert not any(".git" in folder or "__pycache__" in folder for folder in snapshot.folders)


def test_a_file_that_no_glob_could_match_starts_no_search(tmp_path):
    snapshot = snapshot_glob(str(tmp_path), "**/*.py")
    (tmp_path / "new").mkdir()
    names = ["server.log", "new.py", "new"]
    assert [snapshot.is_affected_by(str(tmp_path / name)) for name in names] == [False, True, True]


async def test_it_polls_while_inotify_has_no_instance_left(file, monkeypatch):
    def exhausted(*_):
        raise OSError(errno.EMFILE, "Too many open files")

    monkeypatch.setattr(watch, "RustNotify", exhausted)
    monkeypatch.setattr(watch, "_POLL_SECONDS", 0.01)
    async with watching([file]) as (_, reported, _):
        for text in ("second", "the third"):
            file.write_text(text)
            await reported(file)


async def test_a_name_that_is_not_utf8_does_not_end_the_watch(file, monkeypatch):
    monkeypatch.setattr(watch, "_POLL_SECONDS", 0.01)
    async with watching([file]) as (_, reported, _):
        for text in ("second", "the third"):
            file.with_name(os.fsdecode(b"caf\xe9" + text.encode())).touch()
            file.write_text(text)
            await reported(file)


async def test_cancelling_does_not_wait_for_the_next_look(file, monkeypatch):
    monkeypatch.setattr(watch, "_IDLE_SECONDS", 3600)
    monkeypatch.setattr(watch, "_ACTIVE_SECONDS", 3600)
    async with watching([file]) as (_, reported, _):
        file.write_text("second")  # Before the thread has started.
        await reported(file)
