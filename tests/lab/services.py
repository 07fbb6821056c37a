"""The one thread that runs all of the lab's services, and notes each contact before a service sees it."""

import asyncio
import socket
import threading
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import ExitStack, suppress
from typing import Any, TypeVar

from tests.lab.authority import Authority
from tests.lab.record import Contact, Event, Handshake

IP_PKTINFO = 8
ICMP_ECHO_REQUEST = 8

T = TypeVar("T")
Ends = tuple[str, str, int]  # The fields that every Event starts with.
Factory = Callable[[], asyncio.BaseProtocol]


def ends_of(connection: asyncio.StreamWriter | asyncio.BaseTransport) -> Ends:
    address, port = connection.get_extra_info("sockname")
    return connection.get_extra_info("peername")[0], address, port


def streams(handler: Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]) -> Factory:
    """Runs the handler for each connection. A client that breaks off is no error."""

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, EOFError, asyncio.CancelledError):
            await handler(reader, writer)
        writer.close()

    return lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader(), serve)


async def copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while data := await reader.read(1 << 16):
        writer.write(data)
        await writer.drain()


class Services:
    """Its thread dials from the machine in which it was made. A port opens in the machine that the caller is in."""

    def __init__(self, authority: Authority) -> None:
        self.authority = authority
        self.events: list[Event] = []
        self.sockets = ExitStack()
        self.tasks: set[asyncio.Task[None]] = set()
        self.loop = asyncio.new_event_loop()
        self.thread = threading.Thread(target=self.loop.run_forever, name="lab", daemon=True)
        self.thread.start()

    def close(self) -> None:
        async def cancel() -> None:
            tasks = asyncio.all_tasks() - {asyncio.current_task()}
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

        self.call(cancel())
        self.loop.call_soon_threadsafe(self.loop.stop)
        self.thread.join()
        self.loop.close()
        self.sockets.close()

    def call(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Runs it on the thread, after that has looked at its sockets once more."""
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result(60)

    def watch(self, sock: socket.socket, ready: Callable[[], None]) -> None:
        def drain() -> None:
            with suppress(OSError):
                while True:
                    ready()

        self.sockets.enter_context(sock).setblocking(False)
        self.loop.call_soon_threadsafe(self.loop.add_reader, sock, drain)

    def tcp(self, port: int, factory: Factory, tls: bool = False) -> None:
        listener = socket.create_server(("", port), backlog=4096)

        async def serve(connection: socket.socket, ends: Ends) -> None:
            def note(name: str | None) -> None:
                self.events.append(Handshake(*ends, name))

            with suppress(OSError):
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                context = self.authority.server_context(note) if tls else None
                await self.loop.connect_accepted_socket(factory, connection, ssl=context)

        def accept() -> None:
            connection, (source, _) = listener.accept()
            ends = source, connection.getsockname()[0], port
            self.events.append(Contact(*ends, "tcp"))
            task = self.loop.create_task(serve(connection, ends))
            self.tasks.add(task)
            task.add_done_callback(self.tasks.discard)

        self.watch(listener, accept)

    def udp(self, port: int, answer: Callable[[bytes, Ends], bytes | None]) -> None:
        sock = socket.socket(type=socket.SOCK_DGRAM)
        sock.setsockopt(socket.IPPROTO_IP, IP_PKTINFO, 1)
        sock.bind(("", port))

        def receive() -> None:
            data, [(level, kind, info)], _, peer = sock.recvmsg(1 << 16, 64)
            ends = peer[0], socket.inet_ntoa(info[8:12]), port
            self.events.append(Contact(*ends, "udp"))
            if (reply := answer(data, ends)) is not None:
                sock.sendmsg([reply], [(level, kind, bytes(4) + info[4:])], 0, peer)  # From the address that was asked.

        self.watch(sock, receive)

    def note_pings(self) -> None:
        sock = socket.socket(type=socket.SOCK_RAW, proto=socket.IPPROTO_ICMP)

        def receive() -> None:
            packet = sock.recv(1 << 16)
            if packet[(packet[0] & 15) * 4] == ICMP_ECHO_REQUEST:
                self.events.append(Contact(socket.inet_ntoa(packet[12:16]), socket.inet_ntoa(packet[16:20]), 0, "icmp"))

        self.watch(sock, receive)
