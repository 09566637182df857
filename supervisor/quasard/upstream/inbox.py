"""Turns what a server writes into messages on its link, whatever else is mixed in."""

from __future__ import annotations

from quasard.wire import codes, lines
from quasard.wire.codec import Malformed, TooDeep, elements, members
from quasard.wire.envelope import Fault
from quasard.wire.framing import Oversize
from quasard.wire.link import Link


def deliver(link: Link, line: bytes | Oversize, limit: int, during: int | None = None) -> bytes:
    """Hand one line to `link`. Returns the part of it that belongs in the log instead."""
    if isinstance(line, Oversize):
        return _refuse(link, line, None, limit)
    if b"{" not in line:
        return line
    try:
        message = members(line)
    except TooDeep as error:
        return _refuse(link, line, error, limit)
    except Malformed as error:
        return _salvage(link, line, error, limit, during)
    try:
        # Hand-written servers answer each notification with an error that has no id.
        return b"" if link.receive(message, during) or "jsonrpc" in message else line
    except Malformed as error:
        return f"a message was dropped: {error}".encode()


def _salvage(link: Link, line: bytes, error: Malformed, limit: int, during: int | None) -> bytes:
    if line.startswith(b"[{") and b'"jsonrpc"' in line:
        try:
            items = [bytes(item) for item in elements(line)]
            return b"".join(
                deliver(link, item, limit, during) if item.startswith(b"{") else item
                for item in items
            )
        except Malformed:
            pass
    if found := lines.salvage(line):
        junk, message = found
        return junk if link.receive(message, during) else line
    damaged_message = b'"jsonrpc"' in line and lines.identify(line)[0] is not None
    return _refuse(link, line, error, limit) if damaged_message else line


def _refuse(link: Link, line: bytes | Oversize, error: Malformed | None, limit: int) -> bytes:
    """Fail the one call or question that the line belongs to."""
    if isinstance(line, Oversize) and not line.head.lstrip().startswith(b"{"):
        if found := lines.salvage(line.tail):
            link.receive(found[1])
        return f"{line.size} bytes that are not JSON".encode()
    fault = lines.unreadable(line, error, limit)
    identifier, has_method = lines.identify(line)
    if identifier is not None:
        if has_method:
            link.send(fault.reply(identifier))
        elif fault.code == codes.OVER_LIMIT:
            link.receive(fault.reply(identifier))
        else:  # A parse error would tell the client that its own request had not been read.
            text = f"the server's reply is not whole JSON ({error}), so its outcome is unknown"
            link.receive(Fault(codes.OUTCOME_UNKNOWN, text).reply(identifier))
    return str(fault).encode()
