"""One flow on old and new releases of both SDKs. Each flow checks itself, and then prints its SDK's version."""

from pathlib import Path

HERE = Path(__file__).parent


def is_of(version: str, release: str) -> bool:
    if release == "newest":
        return [*map(int, version.split(".")[:2])] >= [2, 45]
    return version.startswith(f"{release}.")


def test_the_javascript_sdk(client, installed, js_release):
    package = installed["js"] / "node_modules" / f"e2b-{js_release}"
    assert is_of(client("node", HERE / "flow.mjs", package), js_release)


def test_the_python_sdk(client, installed, python_release):
    assert is_of(client(installed[python_release], HERE / "flow.py"), python_release)
