"""A sandbox that serves ports_app.py, and requests for its ports. These speak TLS where the server's URL says so."""

from pathlib import Path

from tests.blackbox.wire import FRAMES, Box, Connection, frame, head
from tests.harness import Reply, Server, wait_for

APP = Path(__file__).with_name("ports_app.py")
UPGRADE = {"Connection": "keep-alive, Upgrade", "Upgrade": "websocket"}


class PublicConnection(Connection):
    def __init__(self, server: Server, first: bytes) -> None:
        client = server.connection()
        client.connect()
        self.socket, self.input = client.sock, client.sock.makefile("rb")
        self.send(first)


class Site(Box):
    def stream(self, method: str, message, headers=None, service: str = "process.Process") -> Connection:
        all_headers = {"Host": self.host(49983), **self.headers, **FRAMES, **(headers or {})}
        return PublicConnection(self.server, head("POST", f"/{service}/{method}", all_headers, frame(message)))

    def launch(self, command: str, port: int) -> None:
        """Leaves a command running, once it listens."""
        self.output(f"""
            ({command}) >/tmp/{port}.log 2>&1 &
            until ss -Hltn sport = {port} | grep -q .; do
                kill -0 $! || {{ cat /tmp/{port}.log; exit 1; }}
                sleep 0.01
            done
        """)

    def serve(self, address: str = "127.0.0.1", port: int = 8000, tls: bool = False) -> "Site":
        self.upload("/tmp/app.py", APP.read_bytes())
        self.launch(f"python3 /tmp/app.py {address} {port} {'tls' * tls}", port)
        return self

    def host(self, port: int = 8000) -> str:
        return f"{port}-{self.id}.{self.created['domain']}"

    def visit(self, path: str = "/", headers=None, port: int = 8000, method: str = "GET", body=None) -> Reply:
        return self.server.request(method, path, body, {"Host": self.host(port), **(headers or {})})

    def open(self, path: str, headers=None, method: str = "GET") -> Connection:
        return PublicConnection(self.server, head(method, path, {"Host": self.host(), **(headers or {})}))

    def switch(self, path: str = "/socket") -> Connection:
        connection = self.open(path, UPGRADE)
        reply = connection.read_head()
        assert (reply.status, reply.headers["Upgrade"], reply.headers["X-Greeting"]) == (101, "websocket", "hello")
        return connection

    def await_leaving(self, path: str) -> None:
        wait_for(lambda: path in self.download("/tmp/left").body.decode().split(), f"the app to lose {path}")


def echoes(connection: Connection, data: bytes = b"ping") -> bool:
    connection.send(data)
    return connection.input.read(len(data)) == data
