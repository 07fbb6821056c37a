"""Inspect AI's checks of a sandbox, through its E2B provider."""

import json
from pathlib import Path

import pytest

UNMET = {}


def test_the_self_check(client, installed):
    if not installed["inspect"]:
        pytest.skip("Inspect's provider needs Python 3.12 or later, or micromamba to fetch one")
    outcomes = json.loads(client(installed["inspect"], Path(__file__).with_name("self_check.py")).splitlines()[-1])
    print(len(outcomes), json.dumps({k: v for k, v in outcomes.items() if v}, indent=1))
    assert 0
