"""The file as a whole: how it may be saved, and when it is refused."""

import codecs
import grp
import json
import os
from pathlib import Path

import attrs
import jsonschema
import pytest

from quasard.config import fields, settings
from quasard.config.load import MAX_FILE_BYTES, load
from quasard.config.spec import Backoff, ConfigError, Http, Limits, ServerSpec

SHIPPED = Path(__file__).parents[2] / "config"
SCHEMA = json.loads((SHIPPED / "mcp.schema.json").read_text())
CLEAN = (
    '{\n "mcpServers": {\n  "café": {"command": "npx", "args": ["-y", "http://a/*b*/,]"]}\n }\n}\n'
)
ENTRY = '"command": "npx", "args": ["-y", "http://a/*b*/,]"]'

SAVES = {
    "bom": codecs.BOM_UTF8 + CLEAN.encode(),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 big-endian": codecs.BOM_BE + CLEAN.encode("utf-16-be"),
    "utf-16 without a bom": CLEAN.encode("utf-16-le"),
    "crlf": CLEAN.replace("\n", " // note\r\n"),
    "cr": CLEAN.replace("\n", " // note\r"),
    "comments": '// it\'s "ours"\n' + CLEAN.replace(": {", ': /* a, "b\n */ {') + "// end",
    "trailing commas": CLEAN.replace('"]}', '", /* c */ ],},'),
    "spaces from a web page": CLEAN.replace("\n ", "\n\u00a0\u200b"),
    "servers": CLEAN.replace("mcpServers", "servers"),
    "zed": CLEAN.replace("mcpServers", "context_servers"),
    "a list": f'{{"mcpServers": [{{"name": "café", {ENTRY}}}]}}',
    "a comment among the servers": CLEAN.replace('"café"', '"_comment": "hello", "café"'),
    "a padded name": CLEAN.replace("café", " café "),
    "command as a list": CLEAN.replace('"npx", "args": ["-y",', '["npx", "-y"], "args": ['),
    "command as an object": CLEAN.replace(
        ENTRY, f'"command": {{{ENTRY.replace("command", "path")}}}'
    ),
    "a padded command": CLEAN.replace('"npx"', '" npx "'),
    "other clients' fields": CLEAN.replace(
        ENTRY, f'{ENTRY}, "type": "stdio", "autoApprove": [], "enabled": true, "env": null'
    ),
    "vs code's inputs": CLEAN.replace('"mcpServers"', '"inputs": [], "servers"'),
}


@pytest.mark.parametrize("saved", SAVES.values(), ids=SAVES)
def test_a_file_as_people_save_it_loads_like_a_clean_one(project, saved):
    clean = project.load(CLEAN)
    assert clean.servers["café"].recipe.resolve(None, {}).args == ("-y", "http://a/*b*/,]")
    assert project.load(saved) == clean


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("", "is empty"),
        (" \r\n// nothing\n", "is empty"),
        (
            '/* one\ntwo */ {\n"mcpServers": {\n"a": {} "b": {}}}',
            "line 4, column 9: expected a comma",
        ),
        ('{\r"a": 1\r"b": 2}', "line 3, column 1"),
        (r'{"mcpServers": {"a": {"command": "C:\Users\me"}}}', "lone backslash"),
        ("{“mcpServers”: {}}", "straight double quotes"),
        ('{\n# note\n"mcpServers": {}}', "comments start with //"),
        ('{"mcpServers": {} /* note', "never closed"),
        ('"mcpServers": {}', "must be one {"),
        ('{"mcpServers": {"a": {"disabled": True}}}', "lower case"),
        (CLEAN.encode("latin-1"), "line 3: not UTF-8"),
        (f"```json\n{CLEAN}```", "Markdown fence"),
        ("{ ,}", "line 1, column 3"),
        ("[]", "must be an object"),
        ('{"mcpServers": 3}', '"mcpServers" must be an object'),
        ('{"mcpServer": {}}', 'did you mean "mcpServers"'),
        ('{"memory": {"command": "npx"}}', 'outside "mcpServers"'),
        ('{"mcpServers": {}, "mcpServers": {}}', "stands twice"),
        ('{"a":' * 65 + "1" + "}" * 65, "limit of 64 levels"),
        ("[" * 500_000, "limit of 64 levels"),
        ('{"a": ' + "1" * 5000 + "}", "digits"),
        (" " * MAX_FILE_BYTES + "{}", "limit of 4 MiB"),
    ],
    ids=lambda value: ascii(value[:30]),
)
def test_a_broken_file_is_refused_with_its_name_and_the_cause(project, content, complaint):
    with pytest.raises(ConfigError) as caught:
        project.load(content)
    assert str(caught.value).startswith(f"{project.file}: ")
    assert complaint in str(caught.value)


def test_no_half_written_file_loads(project):
    whole = SAVES["comments"].removesuffix("\n// end").encode()
    for length in range(len(whole)):
        with pytest.raises(ConfigError):
            project.load(whole[:length])


@pytest.mark.timeout(60)
@pytest.mark.parametrize("unit", ['\\"', '"\\', "/*", "/", ", ", " ", "\u00a0", '"",'])
def test_the_largest_awkward_file_is_refused_in_one_pass(project, unit):
    with pytest.raises(ConfigError, match="line 1"):
        project.load("[," + unit * (MAX_FILE_BYTES // 4) + "x")


def test_a_missing_file_a_folder_and_a_pipe_are_refused(project):
    with pytest.raises(ConfigError, match="no such file"):
        load(str(project.file), {})
    os.mkfifo(project.file)
    for path in (project.file, project.path):
        with pytest.raises(ConfigError, match="not a regular file"):
            load(str(path), {})


@pytest.mark.parametrize("part", ["file", "folder", "link's target folder"])
def test_what_others_can_write_is_refused_with_the_fix(project, tmp_path, part):
    project.load(CLEAN)
    opened = project.file if part == "file" else project.file.parent
    if part.startswith("link"):
        opened = tmp_path / "dotfiles"
        opened.mkdir()
        project.file.symlink_to(project.file.rename(opened / "mcp.json"))
    mode = opened.stat().st_mode
    opened.chmod(mode | 0o002)
    with pytest.raises(ConfigError, match="chmod go-w") as caught:
        load(str(project.file), {})
    assert str(opened) in str(caught.value).partition("chmod")[2]
    opened.chmod(mode)
    assert load(str(project.file), {}).servers


def test_a_sticky_folder_is_safe(project):
    project.file.parent.chmod(0o1777)
    assert project.load(CLEAN).servers


def test_a_group_may_write_only_if_it_is_the_users_own(project, monkeypatch):
    project.load(CLEAN)
    project.file.chmod(0o664)
    me = project.file.owner()
    monkeypatch.setattr(grp, "getgrgid", lambda gid: grp.struct_group((me, "x", gid, [])))
    assert load(str(project.file), {}).servers
    for name, members in (("staff", []), (me, ["someone"])):
        group = grp.struct_group((name, "x", 20, members))
        monkeypatch.setattr(grp, "getgrgid", lambda gid, group=group: group)
        with pytest.raises(ConfigError, match="other users can write"):
            load(str(project.file), {})


def test_another_users_file_is_refused(project, monkeypatch):
    project.load(CLEAN)
    if os.geteuid() == 0:
        os.chown(project.file, 4242, -1)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    with pytest.raises(ConfigError, match="belongs to another user"):
        load(str(project.file), {})


def test_one_bad_entry_stops_no_other(project):
    servers = project.load(
        """{"mcpServers": {"a": {"command": "x"}, "b": "npx", "a": {"command": "y"},
            "\\u001b[2J": {"command": "x"}, "good": {"command": "x"}, "c": {"command": "x"}},
            "servers": [{"name": "c", "command": "x"}, {"command": "x"}]}"""
    ).servers
    assert isinstance(servers.pop("good"), ServerSpec)
    assert {name: server.reason.split(";")[0][:26] for name, server in servers.items()} == {
        "a": "two entries have this name",
        "b": "an entry must be an object",
        '"\\u001b[2J"': "a name needs 1 to 128 visi",
        "c": "two entries have this name",
        "servers[1]": "an entry in a list must be",
    }


def test_what_stands_beside_the_servers_is_not_passed_over_in_silence(project):
    config = project.load({"MCPServers": {}, "stray": {"command": "x"}, "http": {"port": 1}})
    assert [warning.split(";")[0] for warning in config.warnings] == [
        'the server "stray" stands outside "mcpServers"',
        '"http" is ignored here',
        '"MCPServers" is read as "mcpServers"',
    ]


def test_settings(project):
    settings = {
        "backoff": {"firstSeconds": 1, "_comment": "slower"},
        "limits": {"messageBytes": 1e6, "drainSeconds": "2.5"},
        "http": {"port": "${PORT}", "token": "${TOKEN}", "allowedHosts": ["a.test"]},
    }
    config = project.load({"quasar": settings}, PORT="8123", TOKEN="sesame-sesame")
    assert config.backoff == Backoff(first_seconds=1)
    assert config.limits == Limits(message_bytes=1_000_000, drain_seconds=2.5)
    assert config.http == Http(8123, token="sesame-sesame", allowed_hosts=("a.test",))
    assert "sesame" not in repr(config)


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ([], "quasar: must be an object"),
        ({"limit": {}}, 'did you mean "limits"'),
        ({"limits": {"open_calls": 5}}, 'did you mean "openCalls"'),
        ({"limits": {"clients": 0}}, "quasar.limits.clients: must be a whole number"),
        ({"backoff": {"maxSeconds": float("nan")}}, "maxSeconds: must be a number of seconds"),
        ({"backoff": {"firstSeconds": 61}}, "above maxSeconds"),
        ({"http": {}}, 'needs a "port"'),
        ({"http": {"port": 70000}}, "at most 65535"),
        ({"http": {"port": 1, "auth": False}}, "one of bearer, none"),
        ({"http": {"port": 1, "token": "${NOPE}"}}, "quasar.http.token: NOPE is not set"),
        ({"http": {"port": 1, "token": "${NOPE:-}"}}, "not empty"),
    ],
)
def test_a_wrong_setting_rejects_the_file(project, settings, complaint):
    with pytest.raises(ConfigError, match=complaint):
        project.load({"quasar": settings})


def test_the_example_fits_the_schema_and_shows_every_field(project, user):
    text = (SHIPPED / "mcp.example.json").read_text()
    example = json.loads(text)
    jsonschema.validate(example, SCHEMA)
    assert {key for entry in example["mcpServers"].values() for key in entry} == set(fields.FIELDS)

    (project.path / ".env").write_text("A=1")
    (user.path / ".config/tracker").mkdir(parents=True)
    (user.path / ".config/tracker/token").write_text("token")
    config = project.load(text.replace('"disabled": true', '"disabled": false'))
    assert all(isinstance(server, ServerSpec) for server in config.servers.values())
    assert not config.warnings


def test_the_schema_has_the_loaders_fields_choices_and_defaults(project):
    described = SCHEMA["$defs"]["server"]["properties"]
    assert described.keys() - {"description"} == fields.FIELDS.keys()
    defaults = {name: rule["default"] for name, rule in described.items() if "default" in rule}
    assert project.one({"command": "x"} | defaults) == project.one({"command": "x"})
    for name, rule in described.items():
        if "enum" in rule:
            assert project.problem({"command": "x", name: "?"}).endswith(", ".join(rule["enum"]))

    sections = SCHEMA["properties"]["quasar"]["properties"]
    assert sections.keys() == {*settings.SECTIONS, "defaultScope"}
    for name, kind in {"backoff": Backoff, "limits": Limits, "http": Http}.items():
        rules = {key.lower(): rule for key, rule in sections[name]["properties"].items()}
        assert list(settings.SECTIONS[name]) == [field.name for field in attrs.fields(kind)]
        for field in attrs.fields(kind):
            default = None if field.default in (attrs.NOTHING, ()) else field.default
            assert rules.pop(field.name.replace("_", "")).get("default") == default
        assert not rules
