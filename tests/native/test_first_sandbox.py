"""A client that knows only what SPACE's first example sends and expects."""

import re
import subprocess
import sys

import pytest

from tests.blackbox.wire import alcove
from tests.harness import PATIENCE, ROOT

CLIENT = [sys.executable, "-I", "-S", ROOT / "compat-tests/space/first_sandbox.py"]


@pytest.fixture
def first_sandbox(server, tmp_path):
    def run(*arguments, answer: str = "", **variables: str) -> subprocess.CompletedProcess:
        environment = {**server.env, "TMPDIR": str(tmp_path), **variables}
        return subprocess.run(
            [*CLIENT, *arguments], input=answer, env=environment, capture_output=True, text=True, timeout=60 * PATIENCE
        )

    return run


def test_it_passes_under_alcove_run(tmp_path):
    result = alcove("run", "--", "env", f"TMPDIR={tmp_path}", *CLIENT, input="y\n")
    assert result.returncode == 0, result.stderr
    assert re.search(r"^Hello from SPACE\nCommand completed successfully: proc_\S+$", result.stdout, re.MULTILINE)
    assert result.stdout.count("\nGET /v1/") == 4, result.stderr
    assert re.search(r"Deleted sbx_\S+\n$", result.stdout)


def test_a_kept_sandbox_is_inspected_and_deleted_later(first_sandbox, client, tmp_path):
    kept = first_sandbox(answer="\n")
    assert (kept.returncode, kept.stderr) == (0, "")
    path = f"/v1/sandboxes/{kept.stdout.split()[-1]}"
    assert client.get(path)["state"] == "running"

    (directory,) = tmp_path.iterdir()
    for _ in range(2):  # The second time, its saved key gets the first answer again.
        deleted = first_sandbox("delete", directory, answer="y\n")
        assert (deleted.returncode, deleted.stderr) == (0, "")
    assert client.call("GET", path).status == 404

    inspected = first_sandbox("inspect", directory)
    assert re.findall(r'"kind": "(\w+)"', inspected.stdout) == ["create_sandbox", "delete_sandbox"]
    assert (inspected.returncode, inspected.stderr.count("answered 404")) == (0, 2)


@pytest.mark.parametrize(
    ("variables", "why"),
    [({"SPACE_TEMPLATE": "missing"}, "template_has_no_release"), ({"SPACE_API_TOKEN": "wrong"}, "answered 401")],
    ids=["template", "token"],
)
def test_it_fails_with_the_servers_reason(first_sandbox, variables, why):
    result = first_sandbox(**variables)
    assert result.returncode == 1 and why in result.stderr, result.stderr
