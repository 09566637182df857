"""Known behaviour of particular servers, by the name of their package or program."""

from __future__ import annotations

import re
from collections.abc import Iterable

_BROWSER = "drives a browser"
_THOUGHTS = "keeps one conversation's thoughts"
_PER_CONVERSATION = {
    "@playwright/mcp": _BROWSER,
    "playwright-mcp": _BROWSER,
    "mcp-server-playwright": _BROWSER,
    "playwright-mcp-server": _BROWSER,
    "mcp/playwright": _BROWSER,
    "playwright/mcp": _BROWSER,
    "server-puppeteer": _BROWSER,
    "mcp-server-puppeteer": _BROWSER,
    "mcp/puppeteer": _BROWSER,
    "chrome-devtools-mcp": _BROWSER,
    "mcp-selenium": _BROWSER,
    "mcp-server-browserbase": _BROWSER,
    "serena": "keeps one active project",
    "serena-agent": "keeps one active project",
    "serena-mcp-server": "keeps one active project",
    "server-sequential-thinking": _THOUGHTS,
    "mcp-server-sequential-thinking": _THOUGHTS,
    "mcp/sequentialthinking": _THOUGHTS,
}

# These servers do not use their working folder.
_FOLDER_INDEPENDENT = (
    "server-memory", "server-everything", "server-github", "server-gitlab", "server-slack",
    "server-brave-search", "brave-search-mcp-server", "server-google-maps", "server-postgres",
    "mcp-server-time", "mcp-server-fetch", "github-mcp-server", "context7-mcp", "tavily-mcp",
    "exa-mcp-server", "firecrawl-mcp", "notion-mcp-server", "duckduckgo-mcp-server", "mcp-remote",
    "quasar-toolbox",
)  # fmt: skip


def _any_of(names: Iterable[str]) -> re.Pattern[str]:
    """Matches a word that ends in one of the names, with an optional version, tag or suffix."""
    ending = r"(?:(?:@|:|==|>=)[\w.^~-]*|\.(?:exe|cmd|git)|(?:/dist|/build)?/(?:index|cli)\.js)?"
    return re.compile(rf"(?:^|/)({'|'.join(map(re.escape, names))}){ending}$", re.MULTILINE)


_STATEFUL_PATTERN = _any_of(_PER_CONVERSATION)
_FOLDER_INDEPENDENT_PATTERN = _any_of(_FOLDER_INDEPENDENT)


def per_conversation(words: Iterable[str]) -> str | None:
    """Why the server that these words start cannot be shared, if that is known."""
    found = _STATEFUL_PATTERN.search(_lines(words))
    return f"{found[1]} {_PER_CONVERSATION[found[1]]}" if found else None


def ignores_its_folder(words: Iterable[str]) -> bool:
    return _FOLDER_INDEPENDENT_PATTERN.search(_lines(words)) is not None


def _lines(words: Iterable[str]) -> str:
    return "\n".join(words).replace("\\", "/").lower()
