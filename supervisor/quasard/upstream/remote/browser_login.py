"""Sends the user to an authorization server in a browser, and waits for the redirect."""

from __future__ import annotations

import os
import threading
import webbrowser
from collections.abc import Callable

import trio

from quasard.upstream.remote.callback import Callback, answers
from quasard.upstream.remote.oauth import LoginError

_TIMEOUT_SECONDS = 600


async def browser_login(
    url: str, state: str, callback: Callback, *, say: Callable[[str], None], browser: bool
) -> str:
    """The URL to which the browser was redirected."""
    put, get = trio.open_memory_channel[str](1)
    answer = None
    with trio.move_on_after(_TIMEOUT_SECONDS):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(callback.serve, state, put)
            if browser:
                say(f"Log in at this address, if no browser opens it:\n\n{url}\n")
                # Some browsers return only when they are closed.
                threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
            else:
                say(f"Log in at this address:\n\n{url}\n")
                say("If the browser is on another machine, paste the address at which it ends.")
                nursery.start_soon(_take_pasted, state, put, say)
            answer = await get.receive()
            nursery.cancel_scope.cancel()
    if answer is None:
        raise LoginError(f"no browser came back within {_TIMEOUT_SECONDS // 60} minutes")
    return answer


async def _take_pasted(
    state: str, found: trio.MemorySendChannel[str], say: Callable[[str], None]
) -> None:
    # Not `sys.stdin`: Python aborts at exit if a thread still holds its lock.
    while data := await trio.to_thread.run_sync(os.read, 0, 65536, abandon_on_cancel=True):
        if answers(address := data.decode(errors="replace").strip(), state):
            await found.send(address)
        else:
            say("That is not it. The address has `state=` in it, and is in the address bar.")
