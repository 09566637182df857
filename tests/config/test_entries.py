"""One entry: its fields, variables, scope, secrets and fingerprint."""

import sys

import pytest

from quasard.config.spec import Command, EntryError, Remote, ServerSpec
from quasard.host.paths import Places

SECRET = "hunter2-hunter2"


def test_every_field_arrives(project):
    spec = project.one(
        {
            "command": "x",
            "scope": "Shared",
            "lazy": "true",
            "idleSeconds": 1,
            "startSeconds": 2,
            "callSeconds": 3.5,
            "watch": "*.py",
            "protocol": "modern",
            "allowTools": [],
            "denyTools": ["rm*"],
        }
    )
    assert spec == ServerSpec(
        "it",
        spec.recipe,
        spec.fingerprint,
        scope="shared",
        lazy=True,
        idle_seconds=1,
        start_seconds=2,
        call_seconds=3.5,
        watch=("*.py",),
        protocol="modern",
        allow_tools=(),
        deny_tools=("rm*",),
    )


def test_numbers_keep_their_spelling(project):
    text = (
        '{"servers": {"it": {"command": "x", "args": [3.10, 80], "env": {"A": true, "B": null}}}}'
    )
    target = project.load(text).servers["it"].recipe.resolve(None, {})
    assert target == Command("x", ("3.10", "80"), {"A": "true", "B": None}, str(project.path))


@pytest.mark.parametrize(
    "switch", [{"disabled": True}, {"enabled": False}, {"Disabled": "TRUE"}, {"enabled": 0}]
)
def test_a_disabled_entry_is_not_validated(project, switch):
    assert project.one({"args": 3, "env": {"A": "${UNSET}"}} | switch).state == "disabled"


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"disable": True}, 'did you mean "disabled"'),
        ({"disabled": "yes"}, "disabled: must be true or false"),
        ({"evn": {}}, 'did you mean "env"'),
        ({"denyTool": ["rm"]}, 'did you mean "denyTools"'),
        ({"workingDirectory": "a"}, 'did you mean "cwd"'),
        ({"args": "-y pkg"}, "args: must be a list"),
        ({"args": [None]}, "args[0]: must be a string"),
        ({"args": ["a\0b"]}, "NUL"),
        ({"args": ["\ud83d"]}, "half of a character"),
        ({"env": [f"KEY={SECRET}"]}, "env: must be an object"),
        ({"env": {f"KEY={SECRET}": ""}}, "env: name number 1"),
        ({"env": {"A": "1"}, "Env": {"A": "2"}}, "keep one"),
        ({"env": {"A": "1", "A ": "2"}}, "stands twice"),
        ({"denyTools": "a, b"}, "must be a list"),
        ({"scope": "projet"}, 'did you mean "project"'),
        ({"callSeconds": -1}, "callSeconds: must be a number"),
        ({"callSeconds": True}, "callSeconds: must be a number"),
        ({"url": "http://a"}, "both command and url"),
        ({"command": ""}, 'needs a "command"'),
        ({"command": "${NONE:-}"}, "command: its variables are empty"),
        ({"type": "sse"}, "does not go with command"),
        ({"sandboxEnabled": True}, "no sandbox"),
        ({"other": {"command": "y"}}, "move it up"),
        ({"args": ["${TOKEN}"]}, "args[0]: TOKEN is not set"),
        ({"args": ["${input:key}"]}, "only an editor can fill in ${input:key}"),
        ({"env": {"A": f"${{{SECRET}"}}, "write $${"),
        ({"env": {"A": f"${{A:-{SECRET}"}}, "never closed"),
        ({"args": ["${A:-" * 9 + "}" * 9]}, "nest deeper"),
        ({"envFile": "absent.env"}, "cannot read absent.env: No such file"),
        ({"envFile": "${SECRET}"}, "cannot read the file"),
        ({"args": ["${SECRET}" * 300_000]}, "limit of 4 MiB"),
        ({"command": None, "url": "${SECRET}"}, "url: must be a URL"),
        ({"command": None, "url": "http://a:${SECRET}"}, "url: must be a URL"),
        ({"command": None, "url": "http://a", "headers": {"A": "Bearer\u00a0x"}}, "outside ASCII"),
        ({"command": None, "url": "ws://a", "type": "ws"}, "one of stdio, http, sse"),
        ({"command": None, "url": "http://a", "headers": {"A": "${SECRET}\r\nB: c"}}, "line break"),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_a_wrong_entry_names_the_field_and_no_value(project, fields, complaint):
    reason = project.problem({"command": "x"} | fields, SECRET=SECRET)
    assert complaint in reason
    assert "hunter2" not in reason


@pytest.mark.parametrize("fields", ['"args": [], "args": ["a"]', '"env": {"A": "1", "A": "2"}'])
def test_a_key_that_stands_twice_is_invalid(project, fields):
    config = project.load(f'{{"servers": {{"it": {{"command": "x", {fields}}}}}}}')
    assert "stands twice" in config.servers["it"].reason


@pytest.mark.parametrize(
    ("fields", "warning"),
    [
        ({"Env": {"A": "1"}}, '"Env" is read as "env"'),
        ({"timeout": 30}, "use callSeconds or startSeconds"),
        ({"idleSecond": 3}, 'did you mean "idleSeconds"'),
        ({"colour": "red"}, '"colour" is not a field'),
        ({"headers": {"A": "b"}}, "headers is ignored beside command"),
        ({"env": {"A": "$TOKEN"}}, "env.A is passed on as it stands"),
        ({"env": {"A": "{env:TOKEN}"}}, "write ${NAME}"),
        ({"args": ["-y\u00a0"]}, "args[0] holds an invisible character"),
        ({"command": "npx -y thing"}, "not split at spaces"),
    ],
)
def test_a_harmless_slip_runs_with_a_warning(project, fields, warning):
    [said] = project.warnings({"command": "x"} | fields)
    assert said.startswith("it: ")
    assert warning in said


def test_other_clients_filters_and_deadlines_hold(project):
    spec = project.one(
        {
            "command": ["x"],
            "environment": {"A": "1"},
            "includeTools": ["a", "b"],
            "excludeTools": ["b"],
            "disabledTools": ["c"],
            "startup_timeout_ms": 1500,
            "tool_timeout_sec": 9,
        }
    )
    assert (spec.allow_tools, spec.deny_tools) == (("a", "b"), ("b", "c"))
    assert (spec.start_seconds, spec.call_seconds) == (1.5, 9)
    assert spec.recipe.resolve(None, {}).env == {"A": "1"}


@pytest.mark.parametrize(
    ("entry", "transport"),
    [
        ({"url": "https://a/mcp"}, None),
        ({"serverUrl": "https://a/mcp", "type": "remote"}, None),
        ({"httpUrl": "https://a/mcp"}, "http"),
        ({"url": "https://a/mcp", "type": "streamable-http"}, "http"),
        ({"url": "https://a/mcp", "transportType": "sse"}, "sse"),
    ],
)
def test_remote_spellings(project, entry, transport):
    assert project.one(entry).remote
    assert project.target(entry) == Remote("https://a/mcp", {}, transport)


@pytest.mark.parametrize(
    ("template", "value"),
    [
        ("${A}|${env:A}|${ A }", "a|a|a"),
        ("${EMPTY}|${EMPTY:-d}|${UNSET:-d}|${A:-d}", "|d|d|a"),
        ("${UNSET:-${A}/b}", "a/b"),
        ("${A:-${UNSET}}", "a"),
        ("$A $$ $${A} {x} }", "$A $$ ${A} {x} }"),
        ("${NESTED}", "${A}"),
        ("${workspaceFolder}${/}${workspaceFolderBasename}", "{home}/my projèct/my projèct"),
        ("~", "{home}"),
        ("~/a:~/b:${userHome}", "{home}/a:~/b:{home}"),
        ("~${A}", "~a"),
        ("~1.2", "~1.2"),
        ("${UNSET:-~/a}", "{home}/a"),
        ("${file:~/token}", "from-file"),
    ],
)
def test_expansion(project, user, template, value):
    (user.path / "token").write_text("from-file\r\n", encoding="utf-8-sig")
    target = project.target({"command": "x", "args": [template]}, A="a", EMPTY="", NESTED="${A}")
    assert target.args == (value.replace("{home}", str(user.path)),)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_env_file_lies_between_the_environment_and_env(project, encoding):
    lines = ["export A=file", "# note", 'B = "é ${A}"', "C=file", "D=file"]
    (project.path / ".env").write_bytes("\r\n".join(lines).encode(encoding))
    entry = {"command": "x", "args": ["${A}"], "envFile": ".env", "env": {"C": "env", "D": None}}
    target = project.target(entry, A="outer")
    assert target.args == ("file",)
    assert target.env == {"A": "file", "B": "é ${A}", "C": "env", "D": None}


def test_a_bad_line_of_an_env_file_is_named_and_not_quoted(project):
    (project.path / ".env").write_text(f'A=1\n\nB="{SECRET}\n')
    reason = project.problem({"command": "x", "envFile": ".env"})
    assert "line 3" in reason
    assert SECRET not in reason


def test_an_env_file_that_others_can_write_is_refused(project):
    (project.path / ".env").touch()
    (project.path / ".env").chmod(0o666)
    assert "chmod go-w" in project.problem({"command": "x", "envFile": ".env"})


def test_files_are_inputs_even_while_they_are_missing(project):
    servers = {"a": {"command": "x", "envFile": "a"}, "b": {"url": "http://h/${file:keys/../b}"}}
    inputs = project.load({"servers": servers}).inputs
    assert inputs.keys() == {str(project.path / n) for n in "ab"}


def test_secrets(project, user):
    (project.path / ".env").write_text('PEM="-----BEGIN\nline-one-of-key\nshort"\n')
    entry = {
        "command": "x",
        "args": ["--key=${KEY}", "${HOME}", "${workspaceFolder}/a", "pg://me:p%40ssw0rd!@db/x"],
        "envFile": ".env",
        "env": {"H": '{"Authorization": "Bearer inner-token"}', "W": "${workspaceFolder}", "N": 7},
    }
    secrets = project.target(entry, KEY=SECRET, HOME=str(user.path)).secrets
    assert secrets >= {SECRET, "line-one-of-key", "inner-token", "p@ssw0rd!", "p%40ssw0rd!"}
    assert not any(str(user.path) in secret or len(secret) < 8 for secret in secrets)

    remote = {"url": "https://a/?key=in-the-query", "headers": {"A": "Bearer in-a-header"}}
    assert project.target(remote).secrets >= {"in-the-query", "in-a-header", "Bearer in-a-header"}


@pytest.mark.parametrize("scope", ["shared", "project"])
def test_no_repr_shows_a_secret(project, scope):
    spec = project.one({"command": "x", "args": [SECRET], "scope": scope}, OTHER=SECRET)
    assert SECRET not in f"{spec!r} {spec.recipe!r} {spec.recipe.resolve(None, {})!r}"


def test_the_fingerprint_changes_only_with_what_the_process_depends_on(project):
    base = {"command": "x", "args": ["${A}"], "env": {"B": "1", "C": "2"}, "envFile": ".env"}
    (project.path / ".env").write_text("D=1")

    def fingerprint(a="a", **fields):
        return project.one(base | fields, A=a).fingerprint

    same = [
        fingerprint(),
        fingerprint(env={"C": 2, "B": 1}, cwd="."),
        fingerprint(lazy=True, watch=["*"], denyTools=["a"], callSeconds=1, idleSeconds=1),
    ]
    different = [
        fingerprint(a="b"),
        fingerprint(args=["a"]),  # An agent may have another value of A.
        fingerprint(command="y"),
        fingerprint(env={"B": "1"}),
        fingerprint(cwd="sub"),
        fingerprint(protocol="legacy"),
        fingerprint(scope="project"),
        fingerprint(scope="project", args=["a"]),
        fingerprint(scope="project", cwd="."),
    ]
    (project.path / ".env").write_text("D=2")
    different.append(fingerprint())
    assert len(set(same)) == 1
    assert len({*same, *different}) == 1 + len(different)


def test_a_project_takes_the_agents_folder_and_values_but_never_its_command(project, tmp_path):
    entry = {"command": "${BIN}", "args": ["${workspaceFolder}", "${DB}", "${BIN}"]}
    spec = project.one(entry | {"scope": "project"}, BIN="ours", DB="ours")
    assert (spec.from_agent.named, spec.needs_agent) == (("BIN", "DB"), False)
    target = spec.recipe.resolve(str(tmp_path), {"BIN": "theirs"})
    assert (target.command, target.cwd) == ("ours", str(tmp_path))
    assert target.args == (str(tmp_path), "ours", "theirs")


def test_what_only_an_agent_can_supply_makes_the_entry_wait(project, tmp_path):
    entry = {"url": "${URL}", "headers": {"K": "${K}"}, "envFile": "${workspaceFolder}/.env"}
    spec = project.one(entry | {"scope": "client"})
    assert spec.needs_agent
    (tmp_path / ".env").write_text("K=key")
    with pytest.raises(EntryError, match="URL is not set"):
        spec.recipe.resolve(str(tmp_path), {})
    target = spec.recipe.resolve(str(tmp_path), {"URL": "http://a"})
    assert (target.url, target.headers) == ("http://a", {"K": "key"})
    assert "BIN is not set" in project.problem({"command": "${BIN}", "scope": "project"})


def test_an_entry_that_leads_back_to_this_daemon_is_disabled(project, user):
    ours, other = str(project.file), str(user.file)
    servers = {
        "bare": {"command": "quasarctl", "args": ["connect"]},
        "named": {"command": "/bin/quasarctl", "args": ["--config", ours, "connect", "a"]},
        "after": {"command": "uvx", "args": ["quasarctl", "connect", "--config=.quasar/mcp.json"]},
        "module": {"command": [sys.executable, "-m", "quasard.ctl.main", "connect"]},
        "variable": {"command": ["quasarctl", "connect"], "env": {"QUASAR_CONFIG": ours}},
        "socket": {"command": ["socat", "-", f"UNIX-CONNECT:{Places(ours).agent_socket}"]},
        "listener": {"url": "http://localhost:8123/mcp"},
        "other file": {"command": "quasarctl", "args": ["--config", other, "connect"]},
        "other host": {"command": "ssh", "args": ["box", "quasarctl", "connect"]},
        "other port": {"url": "http://localhost:8124/mcp"},
    }
    config = project.load({"servers": servers, "quasar": {"http": {"port": 8123}}})
    for name, server in config.servers.items():
        if name.startswith("other"):
            assert isinstance(server, ServerSpec)
        else:
            assert (server.state, "this daemon" in server.reason) == ("disabled", True)
