"""Which tools a client may list and call, and what they are named."""

import re
from collections.abc import Collection, Hashable
from fnmatch import fnmatchcase
from hashlib import blake2b

from attrs import frozen

from quasard.config.spec import ServerSpec
from quasard.routing.call import Call
from quasard.wire import codes
from quasard.wire.codec import Message, load
from quasard.wire.envelope import Fault

# Model APIs take 64 characters, and hosts put their own prefix first, such as `mcp__quasar__`.
LONGEST = 48
_ACCEPTED = re.compile(r"[A-Za-z_][A-Za-z0-9_-]*")
_REFUSED = re.compile(r"[^A-Za-z0-9_-]")
_HASHED = re.compile(r"_[0-9a-f]{8}\Z")


@frozen
class Toolset:
    """The one place where tool filters are applied. It has no state."""

    merged: bool

    def allows(self, spec: ServerSpec, tool: str) -> bool:
        if any(fnmatchcase(tool, pattern) for pattern in spec.deny_tools):
            return False
        return spec.allow_tools is None or any(fnmatchcase(tool, p) for p in spec.allow_tools)

    def allowed(self, spec: ServerSpec, tools: Collection[str]) -> Collection[str]:
        unfiltered = spec.allow_tools is None and not spec.deny_tools
        return tools if unfiltered else [tool for tool in tools if self.allows(spec, tool)]

    def check(self, spec: ServerSpec, call: Call) -> None:
        """Raises a Fault unless this `tools/call` may go to the server."""
        if spec.deny_tools or spec.allow_tools is not None:
            tool = name_in(call.params)
            if not self.allows(spec, tool):
                why = f"allowTools or denyTools of {spec.name} leaves it out"
                raise Fault(codes.INVALID_PARAMS, f"Unknown tool: {tool[:200]} ({why})")
            call.set_param("name", tool)  # If the member stood twice, only this one is sent.

    def name(self, server: str, own: str) -> str:
        """What the client calls a tool or a prompt."""
        return _merged_name(server, own) if self.merged else own

    def stamp(self, spec: ServerSpec) -> Hashable:
        """Equal stamps mean that the same tools are allowed."""
        return spec.allow_tools, spec.deny_tools


SINGLE, MERGED = Toolset(merged=False), Toolset(merged=True)


def name_in(params: Message) -> str:
    name = load(params.get("name"))
    if type(name) is not str:
        raise Fault(codes.INVALID_PARAMS, "params.name must be a string")
    return name


def may_be_hashed(name: str) -> bool:
    """Whether `name` could be a merged name that does not start with its server's."""
    return _HASHED.search(name) is not None


def _merged_name(server: str, name: str) -> str:
    """`server__name`, or a cleaned form of it that ends in a hash, if model APIs would refuse it.

    It depends on this pair alone, so no other server's arrival can change it.
    """
    plain = f"{server}__{name}"
    splits_one_way = "__" not in server + "_"
    if splits_one_way and len(plain) <= LONGEST and _ACCEPTED.fullmatch(plain):
        return plain
    pair = f"{len(server)}:{plain}".encode(errors="surrogatepass")
    suffix = "_" + blake2b(pair, digest_size=4).hexdigest()
    server, name = _REFUSED.sub("_", server), _REFUSED.sub("_", name)
    if not _ACCEPTED.match(server):
        server = "_" + server
    room = LONGEST - len(suffix)
    # The tool's own name tells a model more than the server's does.
    server = server[: max(12, room - len(name) - 2)]
    return f"{server}__{name}"[:room] + suffix
