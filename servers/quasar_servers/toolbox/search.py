"""DuckDuckGo, through the one engine of ddgs that asks it.

`DDGS().text` is not used: it reports a blocked search as "No results found", and turns to other
engines whenever it does not know the one that was named.
"""

from __future__ import annotations

import os
from http import HTTPStatus
from typing import Any

from ddgs.engines.duckduckgo import Duckduckgo
from ddgs.exceptions import DDGSException, TimeoutException
from primp import BuilderError

from quasar_servers.toolbox.errors import ToolError

# DuckDuckGo serves its test for robots with 202.
_BLOCKED = (HTTPStatus.ACCEPTED, HTTPStatus.FORBIDDEN, 418, HTTPStatus.TOO_MANY_REQUESTS)


class _Engine(Duckduckgo):
    """ddgs's DuckDuckGo engine, changed to raise for a blocked or failed search."""

    def request(self, *args: Any, **kwargs: Any) -> str:
        response = self.http_client.request(*args, **kwargs)
        status, page = response.status_code, response.text
        if status in _BLOCKED:
            raise ToolError(
                f"Error: DuckDuckGo blocked the search (HTTP {status}); try again later"
            )
        if status != HTTPStatus.OK:
            raise ToolError(f"Error: The search failed: DuckDuckGo answered HTTP {status}")
        if not page.strip():
            raise ToolError("Error: The search failed: DuckDuckGo sent an empty page")
        if 'class="anomaly-modal' in page:
            raise ToolError("Error: DuckDuckGo blocked the search with a test for robots")
        return str(page)


def search(query: str, seconds: int) -> list[dict[str, str]]:
    """The first page of results. Blocks for at most about `seconds`."""
    try:
        engine = _Engine(proxy=os.environ.get("DDGS_PROXY") or None, timeout=seconds)
    except BuilderError:
        raise ToolError("Error: The search cannot start; is DDGS_PROXY a valid URL?") from None
    try:
        found = engine.search(query) or []
    except TimeoutException:
        raise ToolError(f"Error: The search timed out after {seconds} s") from None
    except DDGSException as error:
        raise ToolError(f"Error: The search failed: {error}") from None
    # The engine also picks up boxes that are not results, such as the one that says "No results".
    return [
        {"title": result.title, "url": result.href, "snippet": result.body}
        for result in found
        if result.href
    ]
