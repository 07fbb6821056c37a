"""Inspect AI's checks of a sandbox, through its E2B provider."""

import json
from pathlib import Path

import pytest

CHECKS = 50
NOT_REFUSED = "Expected exception PermissionError but no exception was raised"
# What the provider cannot do with any server that speaks E2B's protocol, and how each check then ends.
UNMET = {
    # It reads and writes as root.
    "test_read_file_not_allowed": NOT_REFUSED,
    "test_write_text_file_without_permissions": NOT_REFUSED,
    "test_write_binary_file_without_permissions": NOT_REFUSED,
    "test_read_file_as_user": "unexpected keyword argument 'user'",
    "test_write_file_as_user": "unexpected keyword argument 'user'",
    # It passes on what the SDK gives it: the shell's status 126, an exception, and -1 for a signal.
    "test_exec_permission_error": NOT_REFUSED,
    "test_exec_as_nonexistent_user": "AuthenticationException: invalid username",
    "test_exec_timeout_not_raised_on_fast_signal_death": "Expected exit 143 from self-SIGTERM, got -1",
}


def test_the_self_check(client, installed):
    if not installed["inspect"]:
        pytest.skip("Inspect's provider needs Python 3.12 or later, or micromamba to fetch one")
    outcomes = json.loads(client(installed["inspect"], Path(__file__).with_name("self_check.py")).splitlines()[-1])
    failures = {name: failure for name, failure in outcomes.items() if failure}
    assert len(outcomes) == CHECKS
    assert failures.keys() == UNMET.keys(), failures
    for name, words in UNMET.items():
        assert words in failures[name]
