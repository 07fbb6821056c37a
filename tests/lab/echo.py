"""Services that are neither DNS nor HTTP."""

import asyncio

from tests.lab import plan
from tests.lab.services import Services, copy, streams


def serve_echo(services: Services) -> None:
    services.tcp(plan.ECHO, streams(copy))
    services.udp(plan.ECHO, lambda data, _: data)
    services.note_pings()


def serve_banner(services: Services) -> None:
    async def greet(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.write(plan.GREETING)
        await copy(reader, writer)

    services.tcp(plan.BANNER, streams(greet))
