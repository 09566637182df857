"""The generated bearer token, for a config that sets none. It is stored, as agents keep a copy."""

from __future__ import annotations

import json
import os

from loguru import logger

from quasard.host.paths import Places, write_private

_FORMAT = 1


def stored_token(places: Places) -> str:
    path = os.path.join(places.state, "http-token.json")
    try:
        token = _read(path)
        if token is None:
            token = os.urandom(32).hex()
            write_private(path, json.dumps({"format": _FORMAT, "token": token}).encode())
    except OSError as error:
        raise OSError(error.errno, f"cannot keep a token in {path}: {error.strerror}") from None
    return token


def _read(path: str) -> str | None:
    try:
        with open(path, "rb") as file:
            token = json.load(file)["token"]
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError):
        token = None
    if isinstance(token, str) and token:
        return token
    logger.warning("{} is damaged, so there is a new token; `quasarctl url` prints it", path)
    return None
