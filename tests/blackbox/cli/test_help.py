"""The help, the man page, and completion in real shells."""

import re
import subprocess

import pytest

from tests.blackbox.cli.support import Terminal


def commands_below(cli, noun=()):
    """Yields the words and the help of each command that the help leads to."""
    for name in re.findall(rf"^  {' '.join(('alcove', *noun))} ([a-z]+)", cli(*noun, "--help"), re.M):
        text = cli(*noun, name, "--help")
        yield from [((*noun, name), text)] if text.startswith("Usage:") else commands_below(cli, (*noun, name))


def test_the_manual_has_every_command_and_option(cli):
    roff = cli("manual").encode() + b"\n"
    lint = subprocess.run(["mandoc", "-Tlint"], input=roff, capture_output=True)
    assert (lint.returncode, lint.stdout, lint.stderr) == (0, b"", b"")
    page = re.sub(".\b", "", subprocess.check_output(["mandoc", "-Tascii", "-Owidth=200"], input=roff).decode())
    commands = dict(commands_below(cli))
    assert {("serve",), ("sandbox", "list"), ("key", "rotate")} <= commands.keys()
    for words, text in commands.items():
        section = re.search(rf"^   alcove {' '.join(words)}\b.*?Common options:.*?\.$", page, re.M | re.S)[0]
        options = re.findall(r"^  (--[\w-]+)", text, re.M)
        assert [option for option in options if option not in section] == []
        assert max(map(len, text.splitlines())) <= 100


def test_names_that_a_shell_would_run_are_not_completed(cli):
    created = [cli("sandbox", "create", "--name", name) for name in ("$(touch x)", "--json")]
    offered = [line.split("\t")[0] for line in cli("complete", "--", "shell", "").splitlines()[1:]]
    assert set(offered) - {"web"} == set(created)
    cli("sandbox", "kill", *created)


SHELLS = {
    "bash": (["bash", "--norc"], "source <(alcove completion bash)"),
    "zsh": (["zsh", "-f"], "alcove completion zsh >_alcove; fpath+=$PWD; autoload -U compinit; compinit -uD"),
    "fish": (["fish", "--no-config"], "alcove completion fish | source"),
}
COMPLETIONS = {
    "sandb\tsus\tw\t": "sandbox suspend web",
    "--tenant def\tsandbox list --sta\tpau\t": "--tenant default sandbox list --state paused",
    "sandbox list --state=ru\t": "sandbox list --state=running",
    "tenant quota default mem\t1": "tenant quota default memory_mib=1",
    "secret set a --file val\t": "secret set a --file value.txt",
    "serve --data-dir va\t": "serve --data-dir vault",
}


@pytest.mark.parametrize("shell", SHELLS)
def test_completion(cli, web, tmp_path, shell):
    (tmp_path / "value.txt").touch()
    (tmp_path / "vault").mkdir()
    command, setup = SHELLS[shell]
    with Terminal(command, cli.env | {"HOME": str(tmp_path)}, tmp_path) as terminal:
        terminal.type(f"{setup}; echo set''up\r")
        terminal.expect("setup\r\n")
        for keys, line in COMPLETIONS.items():
            terminal.type(f"alcove {keys} ''end\x01echo be''gin \r")  # Ctrl-A goes to the start of the line.
            terminal.expect("begin alcove ")
            assert terminal.expect(" end\r\n").decode().rstrip("/") == line
