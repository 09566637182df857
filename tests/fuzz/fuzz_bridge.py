"""Fuzzes the bridge's replay state with whole conversations and with noise. See runner.py."""

import random

import atheris

from tests.fuzz.runner import fuzz

with atheris.instrument_imports(include=["quasard", "tests.client"]):
    from tests.client.conversation import check_conversation, check_noise

NOISE = rb"""{"id":0,"method":"initialize","params":{}}
{"method":"notifications/initialized"}
{"id":"a","method":"subscriptions/listen","params":{"notifications":{"toolsListChanged":1}}}
[{"id":1,"method":"resources/subscribe","params":{"uri":"a"}},{"id":2.5,"result":{}}]
{"method":"notifications/cancelled","params":{"requestId":1}}"""
WORDS = rb'"id": "method": "params": "tools/call" "logging/setLevel" \ud83d null 1e999 NaN {} []'


def check(data):
    if data.startswith((b"{", b"[")):
        check_noise(data.split(b"\n"))
    else:
        check_conversation(data)


if __name__ == "__main__":
    seeds = [NOISE, *NOISE.split(b"\n"), *(random.Random(n).randbytes(400) for n in range(8))]
    fuzz(check, seeds, WORDS.split())
