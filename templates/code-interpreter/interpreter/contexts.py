"""A context is a language and a directory, with a kernel that starts when it is needed and again when it has died."""

import asyncio
import os
import uuid
from collections.abc import AsyncIterator, Mapping

from .events import Event, error_event, event_of, split_off_newline
from .kernel import Kernel, KernelError
from .languages import JAVASCRIPT, PYTHON, Language
from .sandbox import sandbox_variables

DEFAULT_CWD = "/home/user"
SANDBOX_ID = "E2B_SANDBOX_ID"


class Context:
    def __init__(self, language: Language, cwd: str) -> None:
        self.id, self.language, self.cwd = str(uuid.uuid4()), language, cwd
        self.turn = asyncio.Lock()
        self.kernel: Kernel | None = None
        self.given: Mapping[str, str] = {}
        self.count = 0
        self.closed = False

    def describe(self) -> dict[str, str]:
        return {"id": self.id, "language": self.language.name, "cwd": self.cwd}

    async def start(self) -> None:
        async with self.turn:
            await self.prepare({})

    async def stop(self) -> None:
        """Ends the run that is under way, too."""
        if kernel := self.kernel:
            await kernel.kill()
        async with self.turn:
            if self.kernel is kernel or self.closed:
                await self.drop_kernel()

    async def drop_kernel(self) -> None:
        kernel, self.kernel = self.kernel, None
        if kernel:
            await kernel.close()

    async def prepare(self, run_variables: Mapping[str, str]) -> Kernel:
        """Asks for the sandbox's variables each time: a snapshot or a fork brings this process into a new sandbox."""
        if self.closed:
            raise KernelError("The context was removed")
        variables = await sandbox_variables()
        if not self.kernel or not await self.kernel.is_alive():
            await self.drop_kernel()
            self.kernel, self.given, self.count = Kernel(self.language), {}, 0
            await self.kernel.start(self.cwd, {**os.environ, **variables})
        await self.give(self.kernel, {**variables, **run_variables})
        return self.kernel

    async def give(self, kernel: Kernel, variables: Mapping[str, str]) -> None:
        changes = {name: os.environ.get(name) for name in self.given.keys() - variables.keys()}
        changes |= {name: value for name, value in variables.items() if self.given.get(name) != value}
        if not changes:
            return
        reseed = self.language.reseed if SANDBOX_ID in changes else ""
        await kernel.execute_quietly(f"{reseed}\n{self.language.code_to_change(changes)}".lstrip())
        self.given = variables

    async def run(self, code: str, variables: Mapping[str, str], abandoned: asyncio.Event) -> AsyncIterator[Event]:
        """The caller must take every event, even once it has set `abandoned`."""
        async with self.turn:
            try:
                kernel = await self.prepare(variables)
                if not abandoned.is_set():
                    async for event in self.events(kernel, code, abandoned):
                        yield event
                if variables:
                    await self.give(kernel, await sandbox_variables())
            except KernelError as error:
                yield error_event("KernelError", str(error))

    async def events(self, kernel: Kernel, code: str, abandoned: asyncio.Event) -> AsyncIterator[Event]:
        self.count += 1  # Some kernels would count our own code too.
        yield {"type": "number_of_executions", "execution_count": self.count}
        failed = False
        async for message in kernel.execute(code, abandoned):
            event = event_of(message)
            if event and not (failed and event["type"] == "error"):  # The reply repeats the error.
                failed |= event["type"] == "error"
                for piece in split_off_newline(event) if self.language.newline_apart else [event]:
                    yield piece


class Contexts:
    def __init__(self) -> None:
        self.by_id: dict[str, Context] = {}
        self.defaults: dict[Language, Context] = {}
        for language in PYTHON, JAVASCRIPT:  # Clients expect to find these listed.
            self.default(language)

    def default(self, language: Language) -> Context:
        if language not in self.defaults or self.defaults[language].closed:
            context = self.defaults[language] = Context(language, DEFAULT_CWD)
            self.by_id[context.id] = context
        return self.defaults[language]

    async def create(self, language: Language, cwd: str) -> Context:
        context = Context(language, cwd)
        try:
            await context.start()
        except KernelError:
            await context.stop()
            raise
        self.by_id[context.id] = context
        return context

    async def remove(self, context: Context) -> None:
        del self.by_id[context.id]
        context.closed = True
        await context.stop()
