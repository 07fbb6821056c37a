"""What most apps do with a sandbox, in calls that every release of the Python SDK has had since 1.x."""

from importlib.metadata import version

import httpx
from e2b import CommandExitException, NotFoundException, PtySize, Sandbox

FIRST = version("e2b").startswith("1.")


def raised(kind, action):
    try:
        action()
    except kind as error:
        return error
    raise AssertionError(f"{kind.__name__} was not raised")


def running():
    return {each.sandbox_id: each for each in (Sandbox.list() if FIRST else Sandbox.list().next_items())}


sandbox = (Sandbox if FIRST else Sandbox.create)(metadata={"app": "flow"}, envs={"WHO": "world"}, timeout=120)
commands, files = sandbox.commands, sandbox.files
assert sandbox.is_running()
assert running()[sandbox.sandbox_id].metadata == {"app": "flow"}
sandbox.set_timeout(600)
info = sandbox.get_info()
assert (info.end_at - info.started_at).total_seconds() >= 600

assert commands.run("echo hello $WHO; whoami").stdout == "hello world\nuser\n"
failure = raised(CommandExitException, lambda: commands.run("echo no >&2; exit 3"))
assert (failure.exit_code, failure.stderr) == (3, "no\n")

terminal = sandbox.pty.create(PtySize(rows=24, cols=91))
sandbox.pty.send_stdin(terminal.pid, b"stty size; exit\n")
screen = []
terminal.wait(on_pty=screen.append)
assert b"24 91" in b"".join(screen)

files.make_dir("site")
watch = files.watch_dir("site")
files.write("site/draft", b"\0\xff")
files.rename("site/draft", "site/data")
files.write("site/index.html", "preview")
assert files.read("site/data", format="bytes") == b"\0\xff"
assert sorted(entry.name for entry in files.list("site")) == ["data", "index.html"]
assert "draft" in [event.name for event in watch.get_new_events()]
watch.stop()
raised(NotFoundException, lambda: files.read("site/draft"))

server = commands.run("python3 -m http.server -d site 8000", background=True)
server.disconnect()
commands.run("until ss -Hltn sport = 8000 | grep -q .; do sleep 0.01; done")
if not FIRST:
    assert (sandbox.pause if hasattr(sandbox, "pause") else sandbox.beta_pause)() is not False
    assert running()[sandbox.sandbox_id].state == "paused"

again = Sandbox.connect(sandbox.sandbox_id)
assert httpx.get(f"https://{again.get_host(8000)}").text == "preview"
assert server.pid in [process.pid for process in again.commands.list()]
assert again.commands.kill(server.pid)

again.kill()
assert not sandbox.is_running()
print(version("e2b"))
