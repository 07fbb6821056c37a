"""What the tests of the built-in templates share."""

import subprocess
import time

import pytest
from e2b import SandboxException

from tests.harness import PATIENCE, ROOT, wait_for

BUILD_SECONDS = 3600
PATIENT = pytest.mark.timeout(BUILD_SECONDS * PATIENCE)


def create(kind, template=None, **options):
    """Waits out a first use. Chromium and the agents would call home, so the sandbox has no network."""

    def attempt():
        try:
            return kind.create(template, timeout=900, allow_internet_access=False, **options)
        except SandboxException as error:
            if "still building" not in str(error):
                raise
            time.sleep(1)

    return wait_for(attempt, f"the template {template or kind.default_template}", BUILD_SECONDS)


def run_js(name):
    """Runs a file of compat-tests/js/builtin/ against the session's server."""
    # After a refused run, the interpreter's SDK leaves a timer that would keep Node alive for a minute.
    command = ["node", "--test", "--test-force-exit", ROOT / "compat-tests/js/builtin" / name]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
