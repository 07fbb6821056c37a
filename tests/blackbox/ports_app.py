"""A web app for a sandbox to serve: ports_app.py ADDRESS PORT [tls]. It notes each client that leaves in /tmp/left."""

import hashlib
import json
import os
import socket
import ssl
import struct
import subprocess
import sys
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MIB = 1 << 20


class App(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def serve(self):
        getattr(self, "on_" + self.path.split("/")[1], self.describe)()

    do_GET = do_POST = do_OPTIONS = serve

    def log_message(self, *_):
        pass

    def body(self):
        if self.headers["Transfer-Encoding"]:
            while size := int(self.rfile.readline(), 16):
                yield self.rfile.read(size + 2)[:size]
            self.rfile.readline()
        for left in range(int(self.headers.get("Content-Length", 0)), 0, -MIB):
            yield self.rfile.read(min(left, MIB))

    def begin(self, status, headers):
        self.send_response(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()

    def describe(self):
        digest = hashlib.sha256()
        for part in self.body():
            digest.update(part)
        headers = {name.lower(): ", ".join(self.headers.get_all(name)) for name in self.headers}
        seen = {"method": self.command, "path": self.path, "headers": headers, "sha256": digest.hexdigest()}
        text = json.dumps(seen | {"tls": isinstance(self.connection, ssl.SSLSocket)}).encode()
        self.begin(200, [("Content-Length", len(text)), ("Set-Cookie", "a=1"), ("Set-Cookie", "b=2")])
        self.wfile.write(text)

    def note_leaving(self):
        self.close_connection = True
        with open("/tmp/left", "a") as file:
            print(self.path, file=file)

    def on_large(self):
        count = int(self.path.split("/")[2])
        self.begin(200, [("Content-Length", count * MIB)])
        for index in range(count):
            self.wfile.write(bytes([index % 256]) * MIB)

    def on_events(self):
        self.begin(200, [("Content-Type", "text/event-stream")])
        self.wfile.write(b"data: first\n\n")
        with suppress(OSError):
            self.rfile.read()
        self.note_leaving()

    def on_crash(self):
        self.begin(200, [])
        self.wfile.write(b"half")
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        os.close(self.connection.detach())

    def on_garbage(self):
        self.wfile.write(b"SSH-2.0-nothing\r\n")

    def on_socket(self):
        """Switches, and echoes until it gets "bye". To the relay, WebSocket frames are bytes like these."""
        self.begin(101, [("Connection", "Upgrade"), ("Upgrade", self.headers["Upgrade"]), ("X-Greeting", "hello")])
        with suppress(OSError):
            while (data := self.rfile.read1(MIB)) not in (b"", b"bye"):
                self.wfile.write(data)
        self.note_leaving()


class Server(ThreadingHTTPServer):
    address_family = socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET
    request_queue_size = 1024

    def server_bind(self):
        self.socket.bind(self.server_address)  # The usual one also asks DNS for its own name.


server = Server((sys.argv[1], int(sys.argv[2])), App)
if sys.argv[3:]:
    options = "-x509 -newkey ed25519 -nodes -subj /CN=anyone -keyout /tmp/app.pem -out /tmp/app.pem"
    subprocess.run(["openssl", "req", *options.split()], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("/tmp/app.pem")
    server.socket = context.wrap_socket(server.socket, server_side=True)
server.serve_forever()
