"""Corners in which envd once lost data, spun, or let something through."""

import socket

import pytest
from e2b import PtySize, SandboxException

from tests.harness import wait_for

SOCKETS = """
import socket, struct
def works(*arguments):
    try:
        socket.socket(*arguments).close()
        return True
    except OSError:
        return False
print(works(2, 1), works(10, 2), works(2, 3, 1), works(2, 10, 3), works(2, 1, 132), works(2, 1, 262))
s = socket.socket()
for level, option in (1, socket.SO_REUSEADDR), (1, socket.SO_KEEPALIVE), (6, socket.TCP_NODELAY):
    s.setsockopt(level, option, 1)
    print(s.getsockopt(level, option), end=" ")
s.setsockopt(1, socket.SO_LINGER, struct.pack("ii", 1, 100))
try:
    socket.socket(socket.AF_UNIX).setsockopt(1, 83, 0)  # SO_PASSRIGHTS
    print(True)
except OSError:
    print(s.getsockopt(1, socket.SO_LINGER, 8) == bytes(8))
"""


def envd_headers(server, sandbox):
    token = server.api("GET", f"/sandboxes/{sandbox.sandbox_id}").json["envdAccessToken"]
    return {"E2b-Sandbox-Id": sandbox.sandbox_id, "X-Access-Token": token}


def test_an_abandoned_upload_leaves_its_retry_alone(server, sandbox):
    headers = {**envd_headers(server, sandbox), "Content-Type": "application/octet-stream", "Content-Length": 1 << 20}
    head = "POST /files?path=x HTTP/1.1\r\n" + "".join(f"{name}: {value}\r\n" for name, value in headers.items())

    def is_open():
        return "/home/user/x" in sandbox.commands.run("ls -l /proc/1/fd", user="root").stdout

    with socket.create_connection(("127.0.0.1", server.port)) as stalled:
        stalled.sendall(f"{head}\r\n".encode() + bytes(128 << 10))
        wait_for(lambda: sandbox.files.exists("x") and sandbox.files.get_info("x").size == 128 << 10, "the first part")
        sandbox.files.write("x", "good")
    wait_for(lambda: not is_open(), "envd to give the first upload up")
    assert sandbox.files.read("x") == "good"


def test_compose_keeps_a_result_that_a_source_names_through_a_link(server, sandbox):
    sandbox.commands.run("mkdir r; ln -s r l; printf a >r/a; printf b >r/b")
    body = {"source_paths": ["r/a", "r/b"], "destination": "l/a"}
    assert server.request("POST", "/files/compose", body, envd_headers(server, sandbox)).status == 200
    assert sandbox.commands.run("ls r; cat r/a").stdout == "a\nab"


@pytest.mark.parametrize(
    ("path", "body"),
    [("/filesystem.Filesystem/MakeDir", {"path": "d", "mode": 448}), ("/files?path=d&mode=600", b"")],
)
def test_envd_refuses_by_name_what_it_does_not_serve(server, sandbox, path, body):
    reply = server.request("POST", path, body, envd_headers(server, sandbox))
    assert (reply.status, "'mode'" in reply.json["message"], sandbox.files.exists("d")) == (400, True, False)


def test_input_for_a_terminal_that_nobody_has_open_fails(sandbox):
    pid = sandbox.pty.create(PtySize(24, 80)).pid
    sandbox.pty.send_stdin(pid, b"stty raw -echo; trap '' HUP; exec sleep 60 </dev/null >/dev/null 2>&1\n")
    wait_for(lambda: sandbox.files.read(f"/proc/{pid}/comm") == "sleep\n", "the shell to let go")
    with pytest.raises(SandboxException, match="stdin is closed"):
        sandbox.pty.send_stdin(pid, bytes(300_000))


def test_only_plain_ip_sockets_open_and_none_can_hang_the_server(sandbox):
    sandbox.files.write("sockets.py", SOCKETS)
    result = sandbox.commands.run("python /home/user/sockets.py", user="root")
    assert result.stdout == "True True True False False False\n1 1 1 True\n"
