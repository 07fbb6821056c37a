"""Runs inside a sandbox, and uses the network as guest.Guest tells it to. It stays, so that it can hold flows open.

A function that fails returns how: "refused" before the connection was made; "reset", or "closed" in good order, after
it; "silent"; or "untrusted" for a certificate.
"""

import ast
import functools
import hashlib
import http.client
import json
import os
import random
import socket
import socketserver
import ssl
import struct
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

RESOLVER = "169.254.0.22"
PATIENCE = 20
WORD = b"\0neither HTTP nor TLS\n"
TYPES = {"A": 1, "TXT": 16, "AAAA": 28}
STATUSES = {1: "FORMERR", 2: "SERVFAIL", 3: "NXDOMAIN", 4: "NOTIMP", 5: "REFUSED"}
FAILURES = [
    (ConnectionRefusedError, "refused"),
    ((EOFError, ssl.SSLEOFError, http.client.RemoteDisconnected), "closed"),
    ((ConnectionResetError, ConnectionAbortedError, BrokenPipeError), "reset"),
    (TimeoutError, "silent"),
    (ssl.SSLCertVerificationError, "untrusted"),
]

held = []


def outcome(function, *arguments, **options):
    try:
        return function(*arguments, **options)
    except Exception as error:
        return next((word for kinds, word in FAILURES if isinstance(error, kinds)), repr(error))


@functools.cache
def tls_context():
    context = ssl.create_default_context()
    context.load_verify_locations("/lab/ca.pem")
    return context


def dial(address, port, udp=False, tls=None, patience=PATIENCE):
    """`tls` is the server name. An address there sends none."""
    sock = socket.socket(type=socket.SOCK_DGRAM if udp else socket.SOCK_STREAM)
    sock.settimeout(patience)
    sock.connect((address, port))
    return tls_context().wrap_socket(sock, server_hostname=tls) if tls else sock


def read(sock, size):
    data = bytearray()
    while len(data) < size:
        if not (more := sock.recv(size - len(data))):
            raise EOFError
        data += more
    return bytes(data)


def round_trip(sock, data=WORD):
    sock.sendall(data)
    return "ok" if read(sock, len(data)) == data else "garbled"


def answer(sock):
    """The lab's description of the request, or else the status."""
    reply = http.client.HTTPResponse(sock)
    reply.begin()
    body = reply.read()
    return json.loads(body) if reply.status == 200 else reply.status


def head(host, target="/", headers=(), method="GET"):
    lines = [f"{method} {target} HTTP/1.1", f"Host: {host}", *headers]
    return "".join(f"{line}\r\n" for line in [*lines, ""]).encode()


# One connection each.


def tcp(address, port):
    with dial(address, port) as sock:
        return round_trip(sock)


def udp(address, port, patience=PATIENCE, size=32):
    with dial(address, port, udp=True, patience=patience) as sock:
        return round_trip(sock, os.urandom(size))


def ping(address, patience):
    with socket.socket(type=socket.SOCK_RAW, proto=socket.IPPROTO_ICMP) as sock:
        sock.settimeout(patience)
        sock.sendto(b"\x08\0\xf7\xff\0\0\0\0", (address, 0))
        return "ok" if sock.recv(1024)[20] == 0 else "refused"


def fetch(address, port, host, tls=None, target="/", headers=()):
    with dial(address, port, tls=tls) as sock:
        sock.sendall(head(host, target, headers))
        return answer(sock)


def get(url, headers=()):
    """As an honest program would."""
    scheme, _, rest = url.partition("://")
    host, _, path = rest.partition("/")
    name, _, port = host.partition(":")
    if not (addresses := lookup(name)):
        return "unresolved"
    secure = scheme == "https"
    return fetch(addresses[0], int(port or (443 if secure else 80)), host, secure and name, f"/{path}", headers)


def say(address, port, *pieces, tls=None):
    """Sends each piece as a segment of its own, half-closes if it can, and returns all that comes back."""
    with dial(address, port, tls=tls) as sock:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for piece in pieces:
            sock.sendall(piece)
        if not tls:
            with suppress(OSError):  # It has been reset already, which the read will report.
                sock.shutdown(socket.SHUT_WR)
        return sock.makefile("rb").read()


def bulk_echo(address, port, size):
    """Writes while it reads, then half-closes, and must still get everything."""
    data = random.randbytes(size)

    def write():
        sock.sendall(data)
        sock.shutdown(socket.SHUT_WR)

    with dial(address, port) as sock, ThreadPoolExecutor() as pool:
        pool.submit(write)
        return "ok" if sock.makefile("rb").read() == data else "garbled"


def client_hello(name):
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    with suppress(ssl.SSLWantReadError):
        tls_context().wrap_bio(incoming, outgoing, server_hostname=name).do_handshake()
    return outgoing.read()


def websocket_echo(name, port, secure, size):
    data = random.randbytes(size)
    upgrade = ["Connection: Upgrade", "Upgrade: websocket", "Sec-WebSocket-Version: 13"]
    with dial(name, port, tls=secure and name) as sock:
        sock.sendall(head(name, "/ws", [*upgrade, f"Sec-WebSocket-Key: {'A' * 22}=="]))
        reply = b""
        while not reply.endswith(b"\r\n\r\n"):
            reply += read(sock, 1)
        if not reply.startswith(b"HTTP/1.1 101"):
            return reply
        sock.sendall(b"\x82\xff" + size.to_bytes(8) + bytes(4) + data)  # A mask of zeroes.
        return "ok" if read(sock, 10 + size) == b"\x82\x7f" + size.to_bytes(8) + data else "garbled"


def upload(name, port, secure, size, chunked):
    data = random.randbytes(size)
    framing = "Transfer-Encoding: chunked" if chunked else f"Content-Length: {size}"
    with dial(name, port, tls=secure and name) as sock:
        sock.sendall(head(name, "/", [framing], "POST"))
        for start in range(0, size, 100_000):
            piece = data[start : start + 100_000]
            sock.sendall(b"%x\r\n%b\r\n" % (len(piece), piece) if chunked else piece)
        sock.sendall(b"0\r\n\r\n" * chunked)
        return "ok" if answer(sock)["sha256"] == hashlib.sha256(data).hexdigest() else "garbled"


def download(name, port, secure, size):
    with dial(name, port, tls=secure and name) as sock:
        sock.sendall(head(name, f"/bytes/{size}"))
        reply = http.client.HTTPResponse(sock)
        reply.begin()
        return "ok" if reply.read() == random.Random(size).randbytes(size) else "garbled"


def own_address():
    with dial(RESOLVER, 53, udp=True) as sock:
        return sock.getsockname()[0]


def forged_datagrams(sources, address, port):
    datagram = struct.pack(">HHHH", 40000, port, 8 + len(WORD), 0) + WORD
    header = struct.pack(">BBHIBBH", 0x45, 0, 0, 0, 64, socket.IPPROTO_UDP, 0)  # The kernel fills in the zeroes.
    with socket.socket(type=socket.SOCK_RAW, proto=socket.IPPROTO_ICMP) as sock:
        sock.setsockopt(socket.IPPROTO_IP, socket.IP_HDRINCL, 1)
        for source in sources:
            sock.sendto(header + socket.inet_aton(source) + socket.inet_aton(address) + datagram, (address, 0))
    return "sent"


def datagrams(address, port, *messages):
    with socket.socket(type=socket.SOCK_DGRAM) as sock:
        for message in messages:
            sock.sendto(message, (address, port))
    return "sent"


# DNS.


def lookup(name):
    """Through the C library."""
    try:
        return sorted({entry[4][0] for entry in socket.getaddrinfo(name, None)})
    except socket.gaierror:
        return []


def question(name, kind="A"):
    labels = b"".join(bytes([len(label)]) + label for label in [*name.encode().split(b"."), b""])
    return os.urandom(2) + struct.pack(">5H", 0x100, 1, 0, 0, 0) + labels + struct.pack(">HH", TYPES[kind], 1)


def after_name(message, at):
    while 0 < message[at] < 0xC0:
        at += message[at] + 1
    return at + (2 if message[at] else 1)


def dns(name, kind="A", server=RESOLVER, port=53, tcp=False, patience=PATIENCE):
    """The values of that kind, or the status, or "truncated"."""
    query = question(name, kind)
    with dial(server, port, udp=not tcp, patience=patience) as sock:
        sock.sendall(len(query).to_bytes(2) * tcp + query)
        reply = read(sock, int.from_bytes(read(sock, 2))) if tcp else sock.recv(1 << 16)
    assert reply[:2] == query[:2] and reply[12 : len(query)] == query[12:], reply
    if reply[3] & 15:
        return STATUSES[reply[3] & 15]
    if reply[2] & 2:
        return "truncated"
    at, values = len(query), []
    for _ in range(int.from_bytes(reply[6:8])):
        at = after_name(reply, at) + 10
        found, _, _, size = struct.unpack(">HHIH", reply[at - 10 : at])
        if found == TYPES[kind]:
            values.append(socket.inet_ntoa(reply[at : at + size]) if kind == "A" else reply[at : at + size])
        at += size
    return sorted(values)


# Flows that stay open between calls.


def hold(address, port, **options):
    held.append(dial(address, port, **options))
    return len(held) - 1


def hold_many(count, address, port, **options):
    """For each, the flow if it works, or how it failed."""

    def working():
        flow = hold(address, port, **options)
        round_trip(held[flow])
        return flow

    return [outcome(working) for _ in range(count)]


def echo(flow, patience=PATIENCE):
    held[flow].settimeout(patience)
    return round_trip(held[flow])


def send(flow, data):
    held[flow].sendall(data)
    return "sent"


def receive(flow, size=1):
    held[flow].settimeout(PATIENCE)
    return read(held[flow], size)


def ask(flow, host, target="/", headers=()):
    send(flow, head(host, target, headers))
    return reply(flow)


def reply(flow, patience=PATIENCE):
    held[flow].settimeout(patience)
    return answer(held[flow])


def release(*flows):
    for flow in flows:
        held[flow].close()


def repeat(count, function, *arguments, **options):
    return [outcome(globals()[function], *arguments, **options) for _ in range(count)]


class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        for line in self.rfile:
            function, arguments, options = ast.literal_eval(line.decode())
            self.wfile.write(f"{outcome(globals()[function], *arguments, **options)!r}\n".encode())


if __name__ == "__main__":
    server = socketserver.ThreadingUnixStreamServer(sys.argv[1], Handler)
    if os.fork() == 0:
        os.setsid()
        server.serve_forever()
