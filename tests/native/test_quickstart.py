"""docs/native-quickstart.md, run as it is written."""

import re

from tests.blackbox.wire import alcove
from tests.harness import ROOT

PAGE = ROOT / "docs/native-quickstart.md"


def test_each_shell_block_prints_the_text_that_follows_it():
    script, promised = "", ""
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```$", PAGE.read_text(), re.MULTILINE | re.DOTALL):
        if language == "sh":
            script += f"echo ---\n{block}"
            promised += "---\n"
        elif language == "text":
            promised += block
    assert all(f":{verb}" in script for verb in ("suspend", "wake", "fork", "rollback"))

    result = alcove("run", "--", "bash", "-euo", "pipefail", "-c", script)
    assert (result.returncode, result.stdout) == (0, promised), result.stderr
