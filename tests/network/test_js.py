"""The official JavaScript SDK asks for the same policies."""

import json
from pathlib import Path

from tests.harness import ROOT
from tests.lab import Request, plan

EVERY = ["example.com", "api.example.com", "example.org", plan.NAMELESS]
REACHED = {
    "default": EVERY,
    "updated": ["example.com"],
    "no internet": [],
    "profile": [],
    "deny address": ["example.org", plan.NAMELESS],
    "allow address": [plan.NAMELESS],
    "allow names": ["api.example.com", "example.org"],
    "rule": ["api.example.com"],
    "proxy": EVERY,
}


def test_verdicts_through_the_js_sdk(lab, server):
    program, mark = Path(__file__).with_name("verdicts.mjs").read_text(), lab.mark()
    # As input, since imports are then resolved from the working directory, where the SDK is.
    output = lab.host.run(["node", "--input-type=module"], server.env, program, cwd=ROOT / "compat-tests/js")
    results = json.loads(output)
    assert {case: [request["host"] for request in requests] for case, requests in results.items()} == REACHED
    assert [request.host for request in lab.since(mark, Request)] == [name for row in REACHED.values() for name in row]
    assert results["rule"][0]["headers"]["x-key"] == "value"
    assert {request["source"] for request in results["proxy"]} == {plan.PROXY}
