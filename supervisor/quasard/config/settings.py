"""The daemon-wide settings, under the file's "quasar" key."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

import attrs

from quasard.config import values
from quasard.config.fields import FIELDS
from quasard.config.spec import Backoff, EntryError, Http, Limits, Scope
from quasard.config.values import Reader
from quasard.host.loopback import is_loopback


def _camel(name: str) -> str:
    return re.sub("_(.)", lambda match: match[1].upper(), name)


def _numbers(section: type[Backoff | Limits]) -> dict[str, Reader]:
    return {
        field.name: values.seconds if field.name.endswith("_seconds") else values.count
        for field in attrs.fields(section)
    }


def _port(value: Any, where: str) -> int:
    if value == 0 and value is not False:  # The system picks one.
        return 0
    if (port := values.count(value, where)) > 65535:
        raise EntryError(f"{where}: must be at most 65535")
    return port


def _names(value: Any, where: str) -> tuple[str, ...]:
    return tuple(values.words(value, where))


SECTIONS: dict[str, dict[str, Reader]] = {
    "backoff": _numbers(Backoff),
    "limits": _numbers(Limits),
    "http": {
        "port": _port,
        "host": values.word,
        "auth": values.choice("bearer", "none"),
        "token": values.word,
        "allowed_hosts": _names,
        "allowed_origins": _names,
    },
}


def read(raw: Any, expand: Callable[[str, str], str]) -> tuple[Backoff, Limits, Http | None, Scope]:
    """Raises EntryError, even for an unknown key: a typo could leave a security check off."""

    def expanded(value: Any, where: str) -> Any:
        if isinstance(value, list):
            return [expanded(item, where) for item in value]
        return expand(values.text(value, where), where) if isinstance(value, str) else value

    found: dict[str, dict[str, Any]] = {}
    sections = _known(raw, {**SECTIONS, "default_scope": None}, "quasar")
    where = "quasar.defaultScope"
    scope = FIELDS["scope"](expanded(sections.pop("default_scope", "auto"), where), where)
    for name, section in sections.items():
        found[name] = {}
        for key, value in _known(section, SECTIONS[name], f"quasar.{name}").items():
            where = f"quasar.{name}.{_camel(key)}"
            found[name][key] = SECTIONS[name][key](expanded(value, where), where)
    backoff = Backoff(**found.get("backoff", {}))
    if backoff.first_seconds > backoff.max_seconds:
        raise EntryError("quasar.backoff: firstSeconds must not be above maxSeconds")
    if "http" in found and "port" not in found["http"]:
        raise EntryError('quasar.http: needs a "port"')
    http = Http(**found["http"]) if "http" in found else None
    if http is not None and http.auth == "none" and not is_loopback(http.host):
        raise EntryError('quasar.http: "auth": "none" is allowed on loopback only')
    return backoff, Limits(**found.get("limits", {})), http, scope


def _known(raw: Any, known: Mapping[str, object], where: str) -> dict[str, Any]:
    if not isinstance(raw, dict):
        raise EntryError(f"{where}: must be an object")
    values.refuse_repeats(raw, f"{where}: ")
    names = {_camel(name): name for name in known}
    for key in raw:
        if key not in names and not values.is_comment(key):
            meant = values.nearest(key, names)
            fix = f'did you mean "{meant}"?' if meant else f"there are {', '.join(names)}"
            raise EntryError(f"{where}: {values.quoted(key)} is not a setting; {fix}")
    return {names[key]: value for key, value in raw.items() if key in names and value is not None}
