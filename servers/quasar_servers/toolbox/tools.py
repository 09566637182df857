"""The tools themselves, with no protocol around them."""

from __future__ import annotations

import json
import operator
import sys
import threading
from collections.abc import Callable, Mapping
from typing import Any

from quasar_servers.toolbox.definitions import DEFAULT_RESULTS, MAX_RESULTS, TOOLS
from quasar_servers.toolbox.errors import ToolError
from quasard import __version__

NAME = "quasar-toolbox"
MAX_SEARCHES = 16

_OPERATIONS: dict[str, Callable[[Any, Any], float]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
}
_EXACT_IN_A_FLOAT = 2**53

Arguments = Mapping[str, Any]


class _BadArguments(Exception):
    """A call's arguments do not fit the tool's schema."""


class Toolbox:
    """Owns the call count and the limit on concurrent searches. It is thread-safe."""

    def __init__(self, *, search_seconds: int = 10) -> None:
        self._search_seconds = search_seconds
        self._searches = threading.Semaphore(MAX_SEARCHES)
        self._counting = threading.Lock()
        self._calls = 0
        self._tools: dict[str, Callable[[Arguments], str | dict[str, Any]]] = {
            "calculator": _calculate,
            "web_search": self._search,
            "server_stats": self._stats,
            "echo": lambda arguments: _text(arguments, "message"),
        }

    def execute_tool(self, name: str, arguments: Arguments | None = None) -> dict[str, Any]:
        """The MCP result of a call. A failure is a result with `isError`, never an exception."""
        with self._counting:
            self._calls += 1
        try:
            if name not in self._tools:
                raise ToolError(f"Unknown tool: {name}")
            if not isinstance(arguments, Mapping | None):
                raise _BadArguments("they must be an object")
            value = self._tools[name](arguments or {})
        except _BadArguments as error:
            return _result(f"Invalid {name} arguments: {error}", failed=True)
        except ToolError as error:
            return _result(str(error), failed=True)
        if isinstance(value, str):
            return _result(value)
        return _result(json.dumps(value, ensure_ascii=False)) | {"structuredContent": value}

    def _search(self, arguments: Arguments) -> dict[str, Any]:
        query = _text(arguments, "query")
        if not query.strip():
            raise _BadArguments("'query' is empty")
        most = DEFAULT_RESULTS
        if arguments.get("max_results") is not None:
            asked = _number(arguments, "max_results")
            if not (isinstance(asked, int) and 1 <= asked <= MAX_RESULTS):
                raise _BadArguments(f"'max_results' must be a whole number, 1 to {MAX_RESULTS}")
            most = asked
        # Imported here, since ddgs would double the memory of a toolbox that never searches.
        from quasar_servers.toolbox.search import search

        if not self._searches.acquire(blocking=False):
            raise ToolError(
                f"Error: {MAX_SEARCHES} searches are running already; try again shortly"
            )
        try:
            results = search(query, self._search_seconds)[:most]
        finally:
            self._searches.release()
        return {"query": query, "results": results, "count": len(results)}

    def _stats(self, _: Arguments) -> dict[str, Any]:
        return {
            "server": NAME,
            "version": __version__,
            "operation_count": self._calls,
            "available_tools": [tool["name"] for tool in TOOLS],
        }


def _calculate(arguments: Arguments) -> dict[str, Any]:
    operation, a, b = (
        _text(arguments, "operation"),
        _number(arguments, "a"),
        _number(arguments, "b"),
    )
    if operation not in _OPERATIONS:
        raise ToolError(f"Error: Unknown operation '{operation}'")
    if operation == "divide" and b == 0:
        raise ToolError("Error: Division by zero")
    # True division would round the large whole numbers that the other operations keep exact.
    divides = operation == "divide" and isinstance(a, int) and isinstance(b, int) and a % b == 0
    result = a // b if divides else _OPERATIONS[operation](a, b)
    if not _in_range(result):
        raise ToolError("Error: Overflow: the result is too large to represent")
    return {"operation": operation, "a": a, "b": b, "result": _plain(result)}


def _text(arguments: Arguments, key: str) -> str:
    value = _required(arguments, key)
    if not isinstance(value, str):
        raise _BadArguments(f"{key!r} must be a string")
    return value


def _number(arguments: Arguments, key: str) -> float:
    value = _required(arguments, key)
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise _BadArguments(f"{key!r} must be a number")
    if not _in_range(value):
        raise _BadArguments(f"{key!r} must be a finite number that fits a 64-bit float")
    return _plain(value)


def _required(arguments: Arguments, key: str) -> object:
    if key not in arguments:
        raise _BadArguments(f"{key!r} is missing")
    return arguments[key]


def _in_range(number: float) -> bool:
    """Python's integers are unbounded, but most clients would read a larger one as Infinity."""
    return abs(number) <= sys.float_info.max


def _plain(number: float) -> float:
    """42 rather than 42.0."""
    return int(number) if abs(number) < _EXACT_IN_A_FLOAT and number == int(number) else number


def _result(text: str, *, failed: bool = False) -> dict[str, Any]:
    return {"content": [{"type": "text", "text": text}], "isError": failed}
