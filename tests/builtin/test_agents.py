"""The templates that are base and a coding agent."""

import re

import pytest
from e2b import Sandbox

from tests.builtin.support import PATIENT, create

pytestmark = PATIENT


@pytest.mark.parametrize("name", ["claude", "codex"])
def test_the_agent_runs(server, name):
    with create(Sandbox, name) as sandbox:
        assert re.search(r"\d+\.\d+\.\d+", sandbox.commands.run(f"{name} --version").stdout)
        assert sandbox.commands.run("find /usr/local ! -writable ! -type l").stdout == ""
