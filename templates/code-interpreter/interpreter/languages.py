"""How each language's kernel starts, and how its code changes a variable of the environment."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

KERNELS = Path(__file__).parent.parent / "kernels"
JJAVA = "/usr/local/share/jupyter/kernels/java/jjava.jar"
PYTHON_PROGRAM = "/usr/local/bin/python3"
CONNECTION = "{connection_file}"


def quote_like_c(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def quote_for_bash(text: str) -> str:
    """The kernel types its code into a terminal, where a tab or a newline would be a key."""
    return "$'" + "".join(chr(byte) if bytes([byte]).isalnum() else f"\\x{byte:02x}" for byte in text.encode()) + "'"


@dataclass(frozen=True)
class Language:
    name: str
    command: tuple[str, ...]
    put: str
    drop: str
    quote: Callable[[str], str] = quote_like_c
    block: str = "%s"
    reseed: str = ""
    interrupt_mode: str = "signal"
    newline_apart: bool = False

    def code_to_change(self, variables: Mapping[str, str | None]) -> str:
        """None removes a variable."""
        statements = (
            self.drop % self.quote(name) if value is None else self.put % (self.quote(name), self.quote(value))
            for name, value in variables.items()
        )
        return self.block % "; ".join(statements)


def on_node(name: str) -> Language:
    command = ("node", str(KERNELS / "node.cjs"), name, CONNECTION)
    return Language(name, command, put="process.env[%s] = %s", drop="delete process.env[%s]")


PYTHON = Language(
    "python",
    (PYTHON_PROGRAM, str(KERNELS / "python_kernel.py"), "-f", CONNECTION),
    put="__import__('os').environ[%s] = %s",
    drop="__import__('os').environ.pop(%s, None)",
    reseed="__import__('IPython').get_ipython().reseed()",
)
JAVASCRIPT = on_node("javascript")
LANGUAGES = (
    PYTHON,
    JAVASCRIPT,
    on_node("typescript"),
    Language(
        "bash",
        (PYTHON_PROGRAM, "-P", "-m", "bash_kernel", "-f", CONNECTION),
        put="export %s=%s",
        drop="unset %s",
        quote=quote_for_bash,
    ),
    Language(
        "r",
        ("R", "--no-echo", "-e", "IRkernel::main()", "--args", CONNECTION),
        put="do.call(Sys.setenv, structure(names = %s, list(%s)))",
        drop="Sys.unsetenv(%s)",
    ),
    # A JVM cannot change its environment, so the SDKs' users read properties.
    Language(
        "java",
        ("java", "--add-opens", "jdk.jshell/jdk.jshell=ALL-UNNAMED", "-jar", JJAVA, CONNECTION),
        put="System.setProperty(%s, %s)",
        drop="System.clearProperty(%s)",
        block="{ %s; }",
        interrupt_mode="message",
        newline_apart=True,  # As println writes in Java 11, which E2B has. Its users compare the first piece.
    ),
)
ALIASES = {"js": "javascript", "ts": "typescript"}


def find_language(name: str) -> Language | None:
    name = name.strip().lower()
    return next((language for language in LANGUAGES if language.name == ALIASES.get(name, name)), None)
