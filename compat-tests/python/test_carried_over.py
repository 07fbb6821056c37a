"""Ordinary programs that lean on the harder corners of a memory snapshot."""

from contextlib import ExitStack, contextmanager

import pytest
from e2b import PtySize, SandboxException

from tests.blackbox.state import need_criu
from tests.harness import wait_for

MANAGER = "import multiprocessing as m; d = m.Manager().dict(word='hi'); work = lambda: d['word']"
SPAWNED_POOL = "import multiprocessing as m; p = m.get_context('spawn').Pool(2); work = lambda: p.apply(str, ['hi'])"
ANSWER_ONCE = "work(); import os; os.mkfifo('answer'); open('answer', 'w').write(work())"


@pytest.fixture(autouse=True)
def with_memory(server):
    need_criu(server)


@contextmanager
def twice_forked(sandbox):
    """The first restore can spoil what the second dump sees."""
    with ExitStack() as stack:
        for _ in range(2):
            sandbox = stack.enter_context(sandbox.fork(timeout=300)[0])
        yield sandbox


def start(sandbox, command, sign):
    sandbox.commands.run(command, background=True, timeout=0)
    wait_for(lambda: sandbox.files.exists(sign), sign)


@pytest.mark.parametrize("path", ["/tmp/s", "relative.sock"])
def test_a_unix_socket_keeps_its_file(sandbox, path):
    start(sandbox, f"socat UNIX-LISTEN:{path},fork EXEC:cat", path)
    with twice_forked(sandbox) as fork:
        assert fork.commands.run(f"echo hi | socat -t 30 - UNIX:{path}").stdout == "hi\n"


@pytest.mark.parametrize("program", [MANAGER, SPAWNED_POOL], ids=["manager", "spawn"])
def test_multiprocessing_goes_on(sandbox, program):
    start(sandbox, f'python -c "{program}; {ANSWER_ONCE}"', "answer")
    with twice_forked(sandbox) as fork:
        assert fork.commands.run("cat answer").stdout == "hi"


def test_ctrl_c_still_reaches_a_terminals_job(sandbox):
    pid = sandbox.pty.create(PtySize(24, 80), timeout=0).pid
    sandbox.pty.send_stdin(pid, b"sleep 999\n")
    wait_for(lambda: sandbox.commands.run("pgrep -x sleep || true").stdout, "the job")
    with twice_forked(sandbox) as fork:
        fork.pty.send_stdin(pid, b"\x03")
        wait_for(lambda: not fork.commands.run("pgrep -x sleep || true").stdout, "the job to end")
        assert [process.pid for process in fork.commands.list()] == [pid]


@pytest.mark.container_only("a VM can save anything")
def test_what_could_not_be_restored_is_not_saved(sandbox):
    start(sandbox, "echo a >a; ln a b; exec 3<a; rm a; touch ready; sleep 999", "ready")
    with pytest.raises(SandboxException, match=r"open under a name that was removed.*save only the disk"):
        sandbox.create_snapshot()
    assert sandbox.commands.run("ls").stdout == "b\nready\n"
