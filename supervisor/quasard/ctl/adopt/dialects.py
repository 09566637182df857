"""The other clients: where each keeps its servers, and how it spells them."""

from __future__ import annotations

from typing import Literal

from attrs import frozen

# literal: nothing expands. shell: ${NAME} and ${NAME:-default}. bare: $NAME too.
# editor: ${env:NAME}, ${workspaceFolder} and their like.
Syntax = Literal["literal", "shell", "bare", "editor"]

_COMMON = ("type", "command", "args", "env", "url", "headers")


@frozen
class Dialect:
    """Where one client keeps its servers, and the fields and variable syntax that it uses."""

    id: str
    title: str
    # Globs. {app} is each system's folder for settings, and any other {NAME} a variable.
    user_files: tuple[str, ...] = ()
    project_files: tuple[str, ...] = ()
    keys: tuple[str, ...] = ("mcpServers",)
    syntax: Syntax = "literal"
    # The fields that say what to run. All others, such as approvals, stay with the client.
    launch: tuple[str, ...] = _COMMON
    starts_in_project: bool = True
    # For a client that filters the environment: the field that lists the variables to pass on.
    forwards_by: Literal["env", "env_vars"] | None = None
    # Fields that only the client can honour. An entry with one of them is not moved.
    client_only_fields: tuple[str, ...] = ()
    # Quasar uses the same project file, so it counts as the client's only if one of these files is
    # beside it.
    marker_files: tuple[str, ...] = ()


_DESKTOP = "claude_desktop_config.json"

DIALECTS = {
    dialect.id: dialect
    for dialect in (
        Dialect(
            "claude-desktop",
            "Claude Desktop",
            user_files=(
                f"{{app}}/[Cc]laude/{_DESKTOP}",
                # The packaged Windows app reads a copy of its own, and the other may exist too.
                f"{{LOCALAPPDATA}}/Packages/Claude_*/LocalCache/Roaming/Claude/{_DESKTOP}",
            ),
            starts_in_project=False,
        ),
        Dialect(
            "claude-code",
            "Claude Code",
            user_files=("{CLAUDE_CONFIG_DIR}/.claude.json", "{home}/.claude.json"),
            project_files=(".mcp.json",),
            syntax="shell",
            client_only_fields=("headersHelper",),
        ),
        Dialect(
            "cursor",
            "Cursor",
            user_files=("{home}/.cursor/mcp.json",),
            project_files=(".cursor/mcp.json",),
            syntax="editor",
            launch=(*_COMMON, "envFile", "cwd"),
        ),
        Dialect(
            "vscode",
            "VS Code",
            user_files=tuple(
                f"{{app}}/{edition}/User/{profile}mcp.json"
                for edition in ("Code", "Code - Insiders")
                for profile in ("", "profiles/*/")
            ),
            project_files=(".vscode/mcp.json",),
            keys=("servers",),
            syntax="editor",
            launch=(*_COMMON, "envFile", "cwd"),
            client_only_fields=("sandboxEnabled", "sandbox", "dev"),
        ),
        Dialect(
            "zed",
            "Zed",
            user_files=("{app}/[Zz]ed/settings.json",),
            project_files=(".zed/settings.json",),
            keys=("context_servers",),
            client_only_fields=("remote",),
        ),
        Dialect(
            "gemini",
            "Gemini CLI",
            user_files=("{GEMINI_CLI_HOME}/.gemini/settings.json", "{home}/.gemini/settings.json"),
            project_files=(".gemini/settings.json",),
            syntax="bare",
            launch=(*_COMMON, "cwd", "httpUrl"),
            forwards_by="env",
        ),
        Dialect(
            "codex",
            "Codex",
            user_files=("{CODEX_HOME}/config.toml", "{home}/.codex/config.toml"),
            project_files=(".codex/config.toml",),
            keys=("mcp_servers",),
            launch=(
                *("command", "args", "env", "env_vars", "cwd", "url"),
                *("http_headers", "env_http_headers", "bearer_token_env_var"),
            ),
            forwards_by="env_vars",
            client_only_fields=("http_headers_helper", "environment_id"),
        ),
        Dialect(
            "quasar-agent",
            "the QUASAR agent",
            project_files=(".quasar/mcp.json",),
            keys=("mcpServers", "servers"),
            launch=("command", "args", "env", "cwd"),
            marker_files=("context.md", "memory.json"),
        ),
    )
}

# Any client's fields for a login that the client itself performs.
LOGIN_FIELDS = ("oauth", "auth", "authProviderType", "scopes", "oauth_resource")
