"""Which of an agent's variables matter to a server. No I/O, so that routing may import it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from fnmatch import translate
from functools import lru_cache

from attrs import field, frozen

Variables = tuple[tuple[str, str], ...]


@lru_cache(256)
def any_of(globs: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, globs)) or "(?!)", re.IGNORECASE)


# These only name a terminal, a login or one run of an agent. They differ between agents that would
# otherwise start the same process, so a shared process is not given them.
_TRANSIENT = any_of((
    "TERM", "TERM_*", "COLORTERM", "COLORFGBG", "COLUMNS", "LINES", "TERMCAP", "TTY", "GPG_TTY",
    "TMUX", "TMUX_PANE", "STY", "WINDOW", "WINDOWID", "ZELLIJ*", "BYOBU_*", "VTE_VERSION",
    "ITERM_*", "LC_TERMINAL*", "KITTY_*", "WEZTERM_*", "ALACRITTY_*", "GHOSTTY_*", "WARP_*",
    "KONSOLE_*", "GNOME_TERMINAL_*", "TERMINATOR_*", "TILIX_ID", "WT_SESSION", "WT_PROFILE_ID",
    "SSH_TTY", "SSH_CLIENT", "SSH_CONNECTION", "XDG_SESSION_ID", "XDG_VTNR", "XDG_ACTIVATION_TOKEN",
    "DESKTOP_STARTUP_ID", "SECURITYSESSIONID", "LAUNCHINSTANCEID", "SHELL_SESSION_ID",
    "__CFBUNDLEIDENTIFIER", "XPC_FLAGS", "STARSHIP_SESSION_KEY", "ATUIN_SESSION",
    "ATUIN_HISTORY_ID", "POSH_SESSION_ID", "P9K_TTY", "_P9K_*", "PS1", "NVIM*",
    "VSCODE_PID", "VSCODE_IPC_HOOK*", "VSCODE_INJECTION", "VSCODE_NONCE", "CURSOR_TRACE_ID",
    "AI_AGENT", "CLAUDECODE", "CLAUDE_CODE_ENTRYPOINT", "CLAUDE_CODE_SESSION_ID",
    "CLAUDE_CODE_SSE_PORT", "CODEX_THREAD_ID", "GEMINI_CLI", "GEMINI_CLI_IDE_SERVER_PORT",
    "GEMINI_CLI_NO_RELAUNCH", "OPENCODE", "OPENCODE_PID", "COPILOT_CLI", "COPILOT_AGENT_SESSION_ID",
    "QUASAR_FOLDER",
))  # fmt: skip

# What any program, its runtime or its launcher may read, whatever its own source says.
READ_BY_ALL = (
    "HOME", "USERPROFILE", "TZ", "LANG", "LC_*", "TMPDIR", "XDG_*_HOME", "*_PROXY", "SSL_CERT_*",
    "*_CA_BUNDLE", "LD_*", "DYLD_*", "NODE_*", "NPM_CONFIG_*", "PYTHON*", "UV_*", "ASDF_*",
    "MISE_*", "DOCKER_*", "CONTAINER*",
)  # fmt: skip


@frozen(cache_hash=True)
class Environment:
    """A set of variables that can be hashed and compared."""

    variables: Variables = field(default=(), repr=False)

    @classmethod
    def of(cls, environ: Mapping[str, str]) -> Environment:
        return cls(tuple(sorted(environ.items())))


NO_VARIABLES = Environment()


def lasting(variables: Iterable[tuple[str, str]]) -> Variables:
    """Without those that only name a terminal or a conversation."""
    return tuple(pair for pair in variables if not _TRANSIENT.fullmatch(pair[0]))
