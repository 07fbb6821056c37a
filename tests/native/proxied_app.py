"""Runs in a guest. Port 8000 describes each request and answers /json/version as Chrome does; port 8001 echoes."""

import base64
import hashlib
import json
import socketserver
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Describer(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        description = {"method": self.command, "path": self.path, "headers": dict(self.headers)}
        if self.headers["Upgrade"]:
            self.greet(json.dumps(description).encode())
        elif self.path == "/json/version":
            self.reply({"webSocketDebuggerUrl": f"ws://{self.headers['Host']}/devtools/browser/1", "news": "ws"})
        elif target := self.headers["X-Redirect"]:
            self.send_response(302)
            self.send_header("Location", target)
            self.send_header("Content-Length", "0")
            self.end_headers()
        elif self.path == "/silence":
            self.close_connection = True
        else:
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            self.reply(description | {"body": body.decode()})

    do_PUT = do_GET

    def reply(self, value):
        body = json.dumps(value).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def greet(self, message):
        """Opens a WebSocket, sends one frame, and waits for the first of the client's."""
        proof = hashlib.sha1((self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11").encode())
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(proof.digest()).decode())
        if offered := self.headers["Sec-WebSocket-Protocol"]:
            self.send_header("Sec-WebSocket-Protocol", offered.split(",")[0])
        self.end_headers()
        self.wfile.write(b"\x81\x7e" + len(message).to_bytes(2, "big") + message)
        self.rfile.read(1)
        self.close_connection = True

    def log_message(self, *_):
        pass


class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        while (data := self.request.recv(65536)) and data != b"quit":
            self.request.sendall(data)


if __name__ == "__main__":
    servers = ThreadingHTTPServer(("127.0.0.1", 8000), Describer), socketserver.ThreadingTCPServer(("", 8001), Echo)
    for server in servers:
        threading.Thread(target=server.serve_forever).start()
    print("up", flush=True)
