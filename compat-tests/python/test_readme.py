"""The README's example and the manual's settings work as they are written."""

import re
import subprocess
import sys

from tests.harness import ALCOVE, ROOT


def block(page, language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1]


def test_readme_example_runs_as_written(server):
    result = subprocess.run([sys.executable, "-c", block("README.md", "python")], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "Hello from 42\n", "")


def test_documented_settings_are_accepted(tmp_path):
    config = tmp_path / "alcove.yaml"
    config.write_text(block("docs/configuration.md", "yaml").replace("  # max_", "  max_"))
    assert subprocess.run([ALCOVE, "doctor", "--config", config], capture_output=True).returncode == 0
