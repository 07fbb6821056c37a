"""What the tests of the packages share. They try what `scripts/package` left in build/packages."""

import re
import subprocess
from pathlib import Path

from tests.harness import ROOT

GREETING = "Hello from 42\n"


def package(pattern):
    return max((ROOT / "build/packages").glob(pattern), key=lambda path: path.stat().st_mtime)


def readme_example():
    return re.search(r"```python\n(from e2b import Sandbox\n.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]


def output_of(*command: str | Path, **options):
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command[-1]}\nended with status {done.returncode}:\n{done.stdout}{done.stderr}"
    return done.stdout
