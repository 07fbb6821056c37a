"""SOCKS5 and HTTP CONNECT proxies. Each dials from the address at which it was reached, so hosts can tell."""

import asyncio
import base64
import re
import socket
from contextlib import suppress
from functools import partial

from tests.lab import plan
from tests.lab.dns import Dns
from tests.lab.record import Tunnel
from tests.lab.services import Services, copy, ends_of, streams

Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]
CREDENTIALS = plan.PROXY_USER.encode(), plan.PROXY_PASSWORD.encode()


async def counted(reader: asyncio.StreamReader) -> bytes:
    return await reader.readexactly((await reader.readexactly(1))[0])


async def pass_on(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        await copy(reader, writer)
        if writer.can_write_eof():
            return writer.write_eof()
    writer.close()


class Proxies:
    def __init__(self, services: Services, dns: Dns) -> None:
        self.events = services.events
        self.dns = dns
        for protocol, (plain, guarded, secure) in [
            (self.socks, (plan.SOCKS, plan.SOCKS_AUTH, plan.SOCKS_TLS)),
            (self.connect, (plan.CONNECT, plan.CONNECT_AUTH, plan.CONNECT_TLS)),
        ]:
            services.tcp(plain, streams(partial(protocol, None)))
            services.tcp(guarded, streams(partial(protocol, plan.PROXY_USER)))
            services.tcp(secure, streams(partial(protocol, plan.PROXY_USER)), tls=True)

    async def tunnel(self, client: Stream, host: str, port: int, user: str | None, yes: bytes, no: bytes) -> None:
        ends = ends_of(client[1])
        self.events.append(Tunnel(*ends, f"{host}:{port}", user))
        address = [*self.dns.addresses(host), host][0]
        try:
            socket.inet_aton(address)
            reader, writer = await asyncio.open_connection(address, port, local_addr=(ends[1], 0))
        except OSError:
            return client[1].write(no)
        try:
            client[1].write(yes)
            await asyncio.gather(pass_on(client[0], writer), pass_on(reader, client[1]))
        finally:
            writer.close()

    async def socks(self, user: str | None, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        method = 2 if user else 0
        if await reader.readexactly(1) != b"\5" or method not in await counted(reader):
            return writer.write(b"\5\xff")
        writer.write(bytes([5, method]))
        if user:
            if await reader.readexactly(1) != b"\1" or (await counted(reader), await counted(reader)) != CREDENTIALS:
                return writer.write(b"\1\1")
            writer.write(b"\1\0")
        match await reader.readexactly(4):
            case b"\5\1\0\1":
                host = socket.inet_ntoa(await reader.readexactly(4))
            case b"\5\1\0\3":
                host = (await counted(reader)).decode()
            case _:
                return writer.write(b"\5\7\0\1" + bytes(6))
        port = int.from_bytes(await reader.readexactly(2))
        await self.tunnel((reader, writer), host, port, user, b"\5\0\0\1" + bytes(6), b"\5\5\0\1" + bytes(6))

    async def connect(self, user: str | None, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        head = await reader.readuntil(b"\r\n\r\n")
        if not (asked := re.match(rb"CONNECT (\S+):(\d+) HTTP/1\.[01]\r\n", head)):
            return writer.write(b"HTTP/1.1 405 Only CONNECT\r\n\r\n")
        given = re.search(rb"\r\nproxy-authorization: *basic (\S+)", head, re.IGNORECASE)
        if user and not (given and given[1] == base64.b64encode(b":".join(CREDENTIALS))):
            return writer.write(b"HTTP/1.1 407 Who are you\r\nProxy-Authenticate: Basic\r\n\r\n")
        answers = b"HTTP/1.1 200 Connected\r\n\r\n", b"HTTP/1.1 502 Unreachable\r\n\r\n"
        await self.tunnel((reader, writer), asked[1].decode(), int(asked[2]), user, *answers)
