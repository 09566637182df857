"""What git writes into the file waits for a person, and what the user writes does not."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from quasard.client import launch
from quasard.config.spec import Unusable
from quasard.ctl.failure import UNHEALTHY
from quasard.daemon import provenance
from quasard.daemon.gate import Gate
from quasard.host import git as host_git
from quasard.host.paths import Places
from tests.host.tools import script
from tests.support.agent import Refused
from tests.support.harness import QUASARD, mock, until

FILE = ".quasar/mcp.json"
# Entries that stand between the others, so that git can merge changes to both ends of the file.
BASE = {"first": mock("--name", "first"), "gap": {"disabled": True}, "last": mock("--name", "last")}
THEIRS = BASE | {"last": mock("--name", "stranger"), "extra": mock("--name", "extra")}
MINE = {"first": mock("--name", "mine")}


class Repository:
    """A work tree, with a gate that is asked directly in place of a daemon."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.gate = None

    def git(self, *words, fails=False):
        options = ["user.name=A", "user.email=a@example.com", "protocol.file.allow=always"]
        command = ["git", *(word for each in options for word in ("-c", each)), *map(str, words)]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        assert bool(done.returncode) == fails, done.stdout + done.stderr
        return done.stdout

    def run(self, commands):
        for command in commands.split("; "):
            self.git(*command.removeprefix("! ").split(), fails=command.startswith("!"))

    def put(self, name, text):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text(text)

    def write(self, servers, name=FILE, **settings):
        self.put(name, json.dumps({"quasar": settings, "mcpServers": servers}, indent=1) + "\n")

    def edit(self, servers):
        self.write(json.loads((self.folder / FILE).read_text())["mcpServers"] | servers)

    def commit(self):
        self.run("add -A; commit -m change")

    def review(self, *, restart=False, release=False):
        if restart or self.gate is None:
            self.gate = Gate(Places(str(self.folder / FILE)))
        review = self.gate.review(os.environ, release=release)
        self.gate.accept(review)
        return review

    def waiting(self, **options):
        servers = self.review(**options).config.servers.values()
        return {s.name for s in servers if isinstance(s, Unusable) and s.state == "waiting"}


@pytest.fixture
def origin(tmp_path):
    """Its branch `main` has BASE. It is left on `stranger`, which has THEIRS."""
    origin = Repository(tmp_path / "origin")
    origin.run("init -b main")
    origin.write(BASE)
    origin.commit()
    origin.run("switch -c stranger")
    origin.write(THEIRS)
    origin.commit()
    return origin


def clone(origin, folder, *options, branch="main"):
    shutil.rmtree(folder, ignore_errors=True)
    origin.git("clone", "-b", branch, *options, origin.folder.as_uri(), folder)
    return Repository(folder)


@pytest.fixture
def repo(origin, tmp_path):
    """A clone of `main` whose file is approved."""
    repo = clone(origin, tmp_path / "clone")
    assert repo.waiting() == set()
    return repo


@pytest.fixture
def project(origin, workspace):
    """A clone of `main` in the folder of `workspace`."""
    return clone(origin, workspace.folder)


@pytest.fixture(params=[False, True], ids=["watched", "no daemon"])
def restart(request):
    return request.param


def approve_main(origin, repo):
    """Makes what is in `origin`'s work tree the approved start of `repo`."""
    origin.commit()
    repo.run("pull origin stranger")
    repo.review(release=True)


def pull(origin, repo):
    origin.commit()
    repo.run("pull origin stranger")


def states(workspace):
    return {row["name"]: row["state"] for row in workspace.status()["servers"]}


def name_of(workspace, server):
    return workspace.agent(server).call("whoami")["name"]


# Who wrote it.

ARRIVALS = [
    "switch stranger",
    "switch --detach origin/stranger",
    f"checkout origin/stranger -- {FILE}",
    f"checkout origin/stranger -- {FILE}; commit -m take",
    f"restore --source origin/stranger {FILE}",
    f"restore --source origin/stranger {FILE}; stash; stash pop",
    "pull origin stranger",
    "merge --no-ff origin/stranger",
    "merge --squash origin/stranger; commit -m squashed",
    "rebase origin/stranger",
    "reset --hard origin/stranger",
    "cherry-pick origin/stranger",
    "cherry-pick -n origin/stranger",
    "switch stranger; commit --amend -m mine",
    "switch stranger; reset main",
]


@pytest.mark.parametrize("commands", ARRIVALS)
def test_what_git_brings_waits_and_an_edit_of_another_entry_releases_nothing(repo, commands):
    repo.run(commands)
    assert repo.waiting() == {"last", "extra"}
    repo.edit(MINE)
    assert repo.waiting() == repo.waiting(restart=True) == {"last", "extra"}


@pytest.mark.parametrize("commands", ARRIVALS)
@pytest.mark.parametrize("committed", [False, True])
def test_nor_does_it_when_both_happen_while_no_daemon_runs(repo, commands, committed):
    repo.run(commands)
    repo.edit(MINE)
    if committed:
        repo.commit()
    assert repo.waiting(restart=True) == {"last", "extra"}


@pytest.mark.parametrize(
    "commands",
    [
        "status",
        "add -A",
        "commit -am mine",
        "commit -am mine; commit --amend -m again; gc --prune=now",
        "commit -am mine; push origin HEAD:refs/heads/mine; switch -c other",
        "commit -am mine; reset --soft HEAD^",
    ],
)
def test_the_users_own_edit_applies(repo, commands, restart):
    repo.edit(MINE | {"new": mock()})
    repo.run(commands)
    assert repo.waiting(restart=restart) == set()


@pytest.mark.parametrize("how", ["--rebase", "--no-rebase"])
def test_a_pull_that_merges_the_file_holds_only_their_entries(repo, how):
    repo.edit(MINE)
    repo.run(f"commit -am mine; pull {how} origin stranger")
    assert repo.waiting(restart=True) == {"last", "extra"}


@pytest.mark.parametrize("how", ["merge", "merge --squash", "cherry-pick -n"])
def test_an_entry_that_git_merged_from_both_sides_waits(origin, repo, how):
    def entry(first, last):
        return {"both": mock(first, *"abcdef", last)}

    origin.write(entry("old", "old"))
    approve_main(origin, repo)
    repo.write(entry("mine", "old"))
    repo.commit()
    origin.write(entry("old", "theirs"))
    origin.commit()
    repo.run(f"fetch; {how} origin/stranger")
    assert repo.waiting() == {"both"}


@pytest.mark.parametrize("how", ["merge", "rebase", "cherry-pick"])
@pytest.mark.parametrize("then", ["status", "add -A", "commit -am resolved"])
def test_resolving_a_conflict_does_not_release_their_other_entries(repo, how, then):
    repo.edit({"last": mock("--name", "mine")})
    repo.run(f"commit -am mine; ! {how} origin/stranger")
    repo.write(THEIRS | {"last": mock("--name", "resolved")})
    repo.run(then)
    assert "extra" in repo.waiting()


@pytest.mark.parametrize("how", ["switch stranger", f"checkout origin/stranger -- {FILE}"])
def test_mending_their_broken_file_does_not_release_its_entries(origin, repo, how):
    origin.put(FILE, json.dumps({"mcpServers": THEIRS})[:-1])
    origin.run("commit --amend -am broken")
    repo.run(f"fetch; {how}")
    repo.write(THEIRS)
    assert repo.waiting() == {"last", "extra"}


def test_mending_ones_own_broken_commit_applies(repo):
    repo.put(FILE, "{")
    repo.commit()
    repo.write(MINE)
    repo.commit()
    assert repo.waiting(restart=True) == set()


def test_a_stash_that_was_never_seen_waits(repo):
    repo.edit(MINE)
    repo.run("stash; stash pop")
    assert repo.waiting() == {"first"}


def test_what_was_approved_before_needs_no_new_approval(repo, restart):
    repo.run("switch stranger")
    assert repo.review(release=True).released == ["last", "extra"]
    for branch in ("main", "stranger"):
        repo.git("switch", branch)
        assert repo.waiting(restart=restart) == set()


def test_only_an_edit_of_what_it_runs_releases_an_entry(repo):
    repo.run("switch stranger")
    repo.review()
    repo.edit({"extra": THEIRS["extra"] | {"lazy": True, "denyTools": ["*"]}})
    assert repo.waiting() == {"last", "extra"}
    repo.edit({"extra": mock("--name", "rewritten")})
    assert repo.waiting() == {"last"}


def test_timings_and_narrower_filters_apply_and_wider_ones_wait(origin, repo):
    origin.write({"first": BASE["first"] | {"idleSeconds": 5, "denyTools": ["a", "b"]}})
    pull(origin, repo)
    assert repo.waiting() == set()
    origin.write({"first": BASE["first"] | {"denyTools": ["a"]}})
    pull(origin, repo)
    assert repo.waiting() == {"first"}


def test_a_copy_of_a_tracked_example_is_the_users(origin, repo):
    origin.write(MINE, "example.json")
    approve_main(origin, repo)
    shutil.copy(repo.folder / "example.json", repo.folder / FILE)
    assert repo.waiting() == set()


@pytest.mark.parametrize("attribute", ["eol=crlf", "ident", "filter=swap"])
def test_a_file_that_git_converts_on_the_way_out_waits(origin, repo, attribute):
    repo.git("config", "filter.swap.smudge", "sed s/Id/Swapped/")
    origin.put(".gitattributes", f"*.json {attribute}\n")
    origin.write({"converted": mock("$Id$")})
    pull(origin, repo)
    assert repo.waiting() == {"converted"}


# Where the file is.


def test_in_a_linked_worktree(repo, tmp_path):
    repo.git("worktree", "add", tmp_path / "linked")
    linked = Repository(tmp_path / "linked")
    linked.review()
    linked.run("switch stranger")
    linked.edit(MINE)
    linked.commit()
    assert linked.waiting() == {"last", "extra"}


def test_in_a_submodule(origin, tmp_path):
    outer = Repository(tmp_path / "outer")
    outer.run("init")
    outer.git("submodule", "add", "-b", "main", origin.folder, "inner")
    inner = Repository(outer.folder / "inner")
    inner.review()
    outer.run("submodule set-branch -b stranger inner; submodule update --remote")
    assert inner.waiting() == {"last", "extra"}


def test_behind_a_symlink_into_a_repository(repo, tmp_path):
    plain = Repository(tmp_path / "plain")
    (plain.folder / ".quasar").mkdir()
    (plain.folder / FILE).symlink_to(repo.folder / FILE)
    plain.review()
    repo.run("switch stranger")
    plain.edit(MINE)
    assert plain.waiting() == {"last", "extra"}


def test_a_symlink_that_git_points_at_a_file_outside(origin, repo, tmp_path):
    Repository(tmp_path / "outside").write({"outside": mock()})
    (origin.folder / FILE).unlink()
    (origin.folder / FILE).symlink_to(tmp_path / "outside" / FILE)
    pull(origin, repo)
    assert repo.waiting() == {"outside"}
    repo.edit(MINE)
    assert repo.waiting() == {"outside"}


@pytest.mark.parametrize("options", [[], ["--depth=1"], ["--filter=blob:none"]])
def test_a_fresh_clone_at_the_same_path(origin, repo, options):
    origin.run("config uploadpack.allowFilter true")
    clone(origin, repo.folder, *options, branch="stranger")
    repo.edit(MINE)
    assert repo.waiting(restart=True) == {"last", "extra"}


# Input files and settings.


@pytest.mark.parametrize("fields", [{"envFile": "vars"}, {"env": {"A": "${file:vars}"}}])
def test_an_input_that_git_changes_holds_the_entries_that_read_it(origin, repo, fields, restart):
    origin.put("vars", "A=1\n")
    origin.write(BASE | {"reader": mock(**fields)})
    approve_main(origin, repo)
    origin.put("vars", "A=1\nNODE_OPTIONS=theirs\n")
    pull(origin, repo)
    repo.put("vars", "A=2\nNODE_OPTIONS=theirs\n")
    assert repo.waiting(restart=restart) == {"reader"}
    repo.put("vars", "A=3\n")
    assert repo.waiting(restart=restart) == set()


def test_the_user_may_name_a_tracked_input(origin, repo):
    origin.put("vars", "A=1\n")
    approve_main(origin, repo)
    repo.edit({"reader": mock(envFile="vars")})
    assert repo.waiting() == set()


def test_the_approved_version_does_not_start_with_an_input_that_git_changed(origin, repo):
    origin.put("vars", "A=1\n")
    origin.write({"reader": mock(envFile="vars", scope="client")})
    approve_main(origin, repo)
    recipe = repo.review().config.servers["reader"].recipe
    origin.put("vars", "A=theirs\n")
    pull(origin, repo)
    assert recipe.resolve(None, {}).env == {"A": "1"}


def test_the_listener_keeps_its_approved_settings_and_may_be_turned_off(origin, repo):
    origin.write(BASE, http={"port": 0})
    approve_main(origin, repo)
    origin.write(BASE, http={"port": 0, "auth": "none"})
    pull(origin, repo)
    assert repo.review().config.http.auth == "bearer"
    assert repo.review(restart=True).config.http is None
    origin.write(BASE)
    pull(origin, repo)
    review = repo.review()
    assert (review.config.http, review.http_waits) == (None, None)


# Asking git.


def test_nothing_that_the_repository_names_is_run(origin, tmp_path, monkeypatch):
    origin.run("config uploadpack.allowFilter true")
    repo = clone(origin, tmp_path / "partial", "--filter=blob:none")
    repo.review()
    repo.edit(MINE)
    repo.put(".gitattributes", "* filter=x diff=x\n")
    repo.commit()
    trap = repo.folder / "bin" / "git"
    for path in (trap, repo.folder / ".git/hooks/post-index-change"):
        script(path, f"#!/bin/sh\n: > {tmp_path / 'ran'}\nexit 1\n")
    keys = "core.fsmonitor core.pager filter.x.clean filter.x.smudge diff.x.textconv gpg.program"
    for key in [*keys.split(), "remote.origin.uploadpack"]:
        repo.git("config", key, trap)
    repo.run("config log.showSignature true; config protocol.file.allow always")
    monkeypatch.setenv("PATH", f"{trap.parent}:bin:{os.environ['PATH']}")
    repo.review(restart=True)
    assert not (tmp_path / "ran").exists()


def test_no_process_is_started_without_a_repository_a_git_or_a_new_entry(
    repo, tmp_path, monkeypatch
):
    plain = Repository(tmp_path / "plain")
    plain.write(BASE)
    plain.review()
    repo.run("switch stranger")
    repo.review()
    monkeypatch.delattr(subprocess, "run")
    plain.edit(MINE)
    assert plain.waiting() == set()
    repo.edit({"first": BASE["first"] | {"lazy": True}})
    assert repo.waiting() == {"last", "extra"}
    monkeypatch.setattr(host_git, "_PROGRAM", "no-such-git")
    repo.write(MINE)
    assert repo.waiting() == set()


def test_a_repository_that_git_cannot_read_holds_until_it_can(repo):
    index = repo.folder / ".git" / "index"
    good = index.read_bytes()
    index.write_bytes(b"damaged" * 20)
    repo.edit(MINE)
    assert "git cannot tell" in repo.review().config.servers["first"].reason
    index.write_bytes(good)
    assert repo.waiting() == set()


def test_a_checkout_that_has_not_written_its_index_for_long_still_waits(repo, monkeypatch):
    monkeypatch.setattr(provenance, "_STALE_LOCK_SECONDS", 0)
    repo.put(".git/index.lock", "")
    repo.edit(MINE)
    assert repo.waiting() == set()
    repo.write(THEIRS)
    assert repo.waiting() == {"last", "extra"}


# The record.


def test_the_record_has_a_format_and_no_secret(repo):
    repo.put("vars", "TOKEN=hunter2\n")
    repo.edit({"new": mock("hunter2", envFile="vars")})
    repo.review()
    text = Path(Places(str(repo.folder / FILE)).state, "approved.json").read_text()
    assert json.loads(text)["format"] == 1
    assert "hunter2" not in text


def test_approval_does_not_vary_with_the_environment(origin, repo, monkeypatch):
    origin.write({"a": mock("${WHICH:-one}")})
    approve_main(origin, repo)
    monkeypatch.setenv("WHICH", "two")
    assert repo.waiting(restart=True) == set()


@pytest.mark.parametrize("text", ["", "[]", '{"format": 2}', '{"format": 1, "approved": 3}'])
def test_a_damaged_record_approves_nothing(repo, text):
    Path(Places(str(repo.folder / FILE)).state, "approved.json").write_text(text)
    assert repo.waiting(restart=True) == {"first", "last"}


# With a daemon.


def test_a_checkout_runs_nothing_until_reload(workspace, project):
    workspace.up()
    project.run("switch stranger")
    until(lambda: states(workspace).get("extra") == "waiting")
    assert name_of(workspace, "last") == "last"
    with pytest.raises(Refused, match="run `quasarctl reload`"):
        name_of(workspace, "extra")
    shown = workspace.ctl("status")
    assert shown.returncode == UNHEALTHY
    assert "waiting   git changed it; read the change" in shown.stdout

    workspace.daemon.send_signal(signal.SIGHUP)
    assert workspace.ctl("restart").returncode == 0
    assert workspace.ctl("add", "added", "--", "true").returncode == 0
    until(lambda: states(workspace).get("added") not in (None, "waiting"))
    assert "Would release last, extra.\n" in workspace.ctl("reload", "--dry-run").stdout
    assert name_of(workspace, "last") == "last"
    assert states(workspace)["extra"] == "waiting"

    assert "Released last, extra.\n" in workspace.ctl("reload").stdout
    assert name_of(workspace, "last") == "stranger"


@pytest.mark.parametrize("running", [False, True])
def test_a_bridge_starts_the_daemon_without_releasing_and_up_releases(workspace, project, running):
    workspace.up()
    workspace.control("shutdown")
    workspace.daemon.wait()
    project.run("switch stranger")
    if running:
        assert workspace.bridge("first", named=False).call("whoami")["name"] == "first"
        assert states(workspace)["last"] == "waiting"
    assert "Released last, extra.\n" in workspace.ctl("up").stdout
    assert name_of(workspace, "last") == "stranger"


@pytest.mark.parametrize(("options", "waits"), [([], False), (["--login-env"], True)])
def test_quasard_releases_by_hand_and_not_as_a_service(workspace, project, options, waits):
    project.review()
    project.run("switch stranger")
    command = [*QUASARD, "--config", str(workspace.config), *options]
    workspace.daemon = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    until(lambda: launch.answers(workspace.places))
    assert (states(workspace)["extra"] == "waiting") == waits


def test_the_state_folder_of_an_earlier_release_keeps_working(workspace, project):
    workspace.places.prepare()
    Path(workspace.places.state, "started").touch()
    assert workspace.bridge("last", named=False).call("whoami")["name"] == "last"


def test_a_slow_checkout_waits_before_and_after_git_writes_its_index(
    workspace, origin, project, tmp_path
):
    os.mkfifo(tmp_path / "go")
    origin.put(".gitattributes", "slow filter=slow\n")
    origin.put("slow", "checked out last")
    origin.commit()
    project.run("fetch")
    project.git("config", "filter.slow.smudge", f"cat {tmp_path / 'go'} -")
    workspace.up()
    with subprocess.Popen(["git", "switch", "-q", "stranger"], cwd=project.folder):
        try:
            assert until(lambda: states(workspace).get("extra")) == "waiting"
        finally:
            (tmp_path / "go").write_text("")
    until(lambda: "git changed it" in workspace.row("extra")["detail"])
    assert name_of(workspace, "last") == "last"


def test_an_edit_while_git_is_at_work_applies_when_it_is_done(workspace, project):
    workspace.up()
    project.put(".git/index.lock", "")
    project.edit({"new": mock()})
    until(lambda: "new" in states(workspace))
    (project.folder / ".git" / "index.lock").unlink()
    until(lambda: states(workspace)["new"] == "ready")


def test_a_listener_that_git_turns_on_waits_visibly(workspace, origin, project):
    workspace.up()
    origin.write(BASE, http={"port": 0})
    pull(origin, project)
    assert "quasar.http waits" in until(lambda: workspace.status()["config_error"])
    assert workspace.status()["http"] is None
    assert workspace.control("reload")["released"] == ["quasar.http"]
    assert workspace.control("url")["url"]


# Another folder at the same path.


@pytest.mark.parametrize("branch", ["main", "stranger"])
def test_a_client_that_connects_after_a_new_clone_gets_servers_in_it(
    workspace, origin, project, tmp_path, branch
):
    workspace.up()
    clone(origin, tmp_path / "new", branch=branch)
    workspace.folder.rename(tmp_path / "old")
    (tmp_path / "new").rename(workspace.folder)
    for name in ("first", "last"):
        about = workspace.agent(name).call("whoami")
        assert (about["name"], about["cwd"]) == (name, str(workspace.folder))


def test_so_does_one_that_was_connected_before(workspace, origin, project, tmp_path):
    agent = workspace.up().agent("first")
    workspace.folder.rename(tmp_path / "old")
    clone(origin, workspace.folder)
    until(lambda: agent.call("whoami")["cwd"] == str(workspace.folder))


def test_servers_follow_to_a_folder_that_has_no_file_yet(workspace, project, tmp_path):
    workspace.up()
    workspace.folder.rename(tmp_path / "old")
    workspace.folder.mkdir()
    assert workspace.agent("first").call("whoami")["cwd"] == str(workspace.folder)
