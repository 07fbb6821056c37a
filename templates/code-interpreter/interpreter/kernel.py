"""One kernel's process, and the messages of what it runs. Only kill() may overlap with another call."""

import asyncio
import math
import signal
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from queue import Empty
from subprocess import DEVNULL
from typing import Any

import zmq.asyncio
from jupyter_client.channels import AsyncZMQSocketChannel
from jupyter_client.kernelspec import KernelSpec, KernelSpecManager
from jupyter_client.manager import AsyncKernelManager

from .languages import Language

Message = dict[str, Any]

POLL_SECONDS = 0.1
REPLY_POLLS = 20
START_SECONDS = 120
INTERRUPT_AGAIN_SECONDS = 5

ZMQ = zmq.asyncio.Context()  # One for all, since each has threads of its own.
ZMQ.setsockopt(zmq.RCVHWM, 0)  # Else a slow client would lose output, and the end of it.


class KernelError(Exception):
    pass


class OneSpec(KernelSpecManager):
    language: Language

    def get_kernel_spec(self, kernel_name: str) -> KernelSpec:
        # Nothing could reach a kernel that outlived the service.
        command = ["setpriv", "--pdeathsig", "KILL", *self.language.command]
        return KernelSpec(argv=command, interrupt_mode=self.language.interrupt_mode)


class Kernel:
    def __init__(self, language: Language) -> None:
        specs = OneSpec()
        specs.language = self.language = language
        self.manager = AsyncKernelManager(kernel_name=language.name, kernel_spec_manager=specs, context=ZMQ)

    async def start(self, cwd: str, environment: Mapping[str, str]) -> None:
        try:
            await self.manager.start_kernel(cwd=cwd, env=dict(environment), stdout=DEVNULL)
        except OSError as error:
            raise KernelError(f"The {self.language.name} kernel cannot start: {error}") from error
        self.client = self.manager.client(context=ZMQ)
        self.client.start_channels(stdin=False, hb=False, control=False)

        # What a kernel publishes before our subscription reaches it is lost, so ask until something is heard.
        deadline = time.monotonic() + START_SECONDS
        while time.monotonic() < deadline:
            self.client.kernel_info()
            if await self.receive(self.client.iopub_channel):
                return
        await self.kill()
        raise KernelError(f"The {self.language.name} kernel did not start in {START_SECONDS} s")

    async def is_alive(self) -> bool:
        return bool(await self.manager.is_alive())

    async def kill(self) -> None:
        if await self.is_alive():
            await self.manager.signal_kernel(signal.SIGKILL)

    async def close(self) -> None:
        if hasattr(self, "client"):
            self.client.stop_channels()
        if self.manager.has_kernel:
            await self.manager.shutdown_kernel(now=True)

    async def receive(self, channel: AsyncZMQSocketChannel) -> Message | None:
        """Waits only briefly, so that callers can look at other things."""
        with suppress(Empty):
            return await channel.get_msg(timeout=POLL_SECONDS)
        if not await self.is_alive():
            raise KernelError(f"The {self.language.name} kernel ended: it exited, was killed, or ran out of memory")
        return None

    async def execute(self, code: str, abandoned: asyncio.Event | None = None) -> AsyncIterator[Message]:
        """Yields what it publishes, and then its reply. Without `abandoned`, the code is ours and leaves no history."""
        request = self.client.execute(code, silent=not abandoned, allow_stdin=False, stop_on_error=False)
        interrupt_at = math.inf  # An interrupt that comes before the code has begun is lost.
        while True:
            if abandoned and abandoned.is_set() and time.monotonic() >= interrupt_at:
                interrupt_at = time.monotonic() + INTERRUPT_AGAIN_SECONDS
                await self.manager.interrupt_kernel()
            message = await self.receive(self.client.iopub_channel)
            if not message or not answers(message, request):
                continue
            if message["msg_type"] == "execute_input":
                interrupt_at = 0
            if message["msg_type"] == "status" and message["content"]["execution_state"] == "idle":
                break
            yield message

        yield await self.reply_to(request)

    async def reply_to(self, request: str) -> Message:
        """It was sent before the kernel fell idle, unless the kernel's own code failed."""
        for _ in range(REPLY_POLLS):
            while reply := await self.receive(self.client.shell_channel):
                if answers(reply, request):
                    return reply
        raise KernelError(f"The {self.language.name} kernel could not run this code, which may be incomplete")

    async def execute_quietly(self, code: str) -> None:
        async for _ in self.execute(code):
            pass


def answers(message: Message, request: str) -> bool:
    return bool((message["parent_header"] or {}).get("msg_id") == request)
