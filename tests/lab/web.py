"""The lab's web hosts, plain and over TLS. Unless `sites` has something else for a name, they serve:

/bytes/N      N bytes: `pattern(N)`
/slow/S       like the rest, after S seconds
/redirect?to=URL
/ws           a WebSocket echo
the rest      the request as JSON: method, host, target, headers, source, and the body's size and sha256
"""

import asyncio
import hashlib
import logging
import random
from collections.abc import Awaitable, Callable, Mapping

from aiohttp import WSMsgType, web

from tests.lab import plan
from tests.lab.record import Request
from tests.lab.services import Services, ends_of

KEPT_BODY = 1 << 20

# Pages by path, or a handler, which reads the body itself.
Site = Mapping[str, bytes] | Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


def pattern(size: int) -> bytes:
    return random.Random(size).randbytes(size)


async def echo_messages(request: web.BaseRequest) -> web.StreamResponse:
    peer = web.WebSocketResponse(max_msg_size=0)
    await peer.prepare(request)
    async for message in peer:
        if message.type == WSMsgType.TEXT:
            await peer.send_str(message.data)
        elif message.type == WSMsgType.BINARY:
            await peer.send_bytes(message.data)
    return peer


async def describe(request: web.BaseRequest, noted: Request) -> web.StreamResponse:
    if noted.headers.get("expect", "").lower() == "100-continue":
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    digest, size = hashlib.sha256(), 0
    async for data in request.content.iter_any():
        digest.update(data)
        size += len(data)
        noted.body.extend(data[: KEPT_BODY - len(noted.body)])
    fields = {name: getattr(noted, name) for name in ("method", "host", "target", "headers", "source")}
    return web.json_response({**fields, "size": size, "sha256": digest.hexdigest()})


class Web:
    def __init__(self, services: Services) -> None:
        self.events = services.events
        self.sites: dict[str, Site] = {}
        quiet = logging.Logger("lab")  # Tests send malformed requests, and break off, on purpose.
        quiet.addHandler(logging.NullHandler())

        async def make_server() -> web.Server:
            return web.Server(self.handle, access_log=None, logger=quiet, auto_decompress=False)

        server = services.call(make_server())
        for port in (plan.HTTP, plan.OTHER_HTTP, plan.HTTPS, plan.OTHER_HTTPS):
            services.tcp(port, server, tls=port in (plan.HTTPS, plan.OTHER_HTTPS))

    def note(self, request: web.BaseRequest) -> Request:
        assert request.transport
        noted = Request(
            *ends_of(request.transport),
            source_port=request.transport.get_extra_info("peername")[1],
            secure=request.transport.get_extra_info("ssl_object") is not None,
            method=request.method,
            host=request.headers.get("Host", "").partition(":")[0].lower(),
            target=request.raw_path,
            headers={name.lower(): ", ".join(request.headers.getall(name)) for name in request.headers},
        )
        self.events.append(noted)
        return noted

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        noted = self.note(request)
        site = self.sites.get(noted.host)
        if isinstance(site, Mapping):
            if request.path not in site:
                return web.Response(status=404)
            kind = "text/html" if request.path.endswith(("/", ".html")) else "application/octet-stream"
            return web.Response(body=site[request.path], content_type=kind)
        if site:
            return await site(request)

        match request.path.split("/")[1:]:
            case ["bytes", size]:
                return web.Response(body=pattern(int(size)))
            case ["redirect"]:
                return web.Response(status=302, headers={"Location": request.query["to"]})
            case ["ws"]:
                return await echo_messages(request)
            case ["slow", seconds]:
                await asyncio.sleep(float(seconds))
        return await describe(request, noted)
