"""The routes of port 49999. Errors are plain text, which the SDKs show as it is."""

import asyncio
import json
import logging
import os
import socket
from contextlib import suppress
from typing import Any

from tornado.httpserver import HTTPServer
from tornado.ioloop import PeriodicCallback
from tornado.iostream import StreamClosedError
from tornado.web import Application, HTTPError, RequestHandler

from .contexts import DEFAULT_CWD, Context, Contexts
from .events import Event, encode
from .languages import LANGUAGES, PYTHON, Language, find_language

KEEPALIVE_MILLISECONDS = 5000


class Refusal(HTTPError):
    def __init__(self, status: int, text: str) -> None:
        super().__init__(status)
        self.text = text


class Handler(RequestHandler):
    def initialize(self, contexts: Contexts) -> None:
        self.contexts = contexts

    def set_default_headers(self) -> None:
        for name in "Origin", "Methods", "Headers":
            self.set_header(f"Access-Control-Allow-{name}", "*")

    def options(self, *_: str) -> None:
        self.set_status(204)

    def write_error(self, status_code: int, **details: Any) -> None:
        error = details["exc_info"][1]
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        self.finish(error.text if isinstance(error, Refusal) else str(error))

    def reply(self, value: object) -> None:
        self.set_header("Content-Type", "application/json")
        self.finish(json.dumps(value))

    def read_body(self) -> dict[str, Any]:
        with suppress(ValueError):
            if isinstance(body := json.loads(self.request.body or b"{}"), dict):
                return body
        raise Refusal(400, "The body must be a JSON object")

    def find_context(self, context_id: str) -> Context:
        if context_id not in self.contexts.by_id:
            raise Refusal(404, f"Context {context_id} not found")
        return self.contexts.by_id[context_id]


def text_in(body: dict[str, Any], name: str) -> str | None:
    if not isinstance(value := body.get(name), str | None):
        raise Refusal(400, f"{name} must be a string")
    return value


def language_in(body: dict[str, Any]) -> Language:
    name = text_in(body, "language") or PYTHON.name
    if not (language := find_language(name)):
        raise Refusal(400, f"There is no kernel for '{name}': use {', '.join(known.name for known in LANGUAGES)}")
    return language


def variables_in(body: dict[str, Any]) -> dict[str, str]:
    variables = body.get("env_vars") or {}
    if not isinstance(variables, dict):
        raise Refusal(400, "env_vars must be an object")
    for name, value in variables.items():
        if not isinstance(value, str) or not name or "=" in name or "\0" in name + value:
            raise Refusal(400, f"env_vars: {name!r} must be a name without '=', with a string that has no NUL")
    return variables


class Health(Handler):
    def get(self) -> None:
        self.reply("OK")


class Execute(Handler):
    def prepare(self) -> None:
        self.abandoned = asyncio.Event()

    def on_connection_close(self) -> None:
        self.abandoned.set()

    async def send(self, event: Event) -> None:
        if not self.abandoned.is_set():
            self.write(encode(event))
            with suppress(StreamClosedError):
                await self.flush()

    async def post(self) -> None:
        body = self.read_body()
        code, context_id, variables = text_in(body, "code"), text_in(body, "context_id"), variables_in(body)
        if code is None:
            raise Refusal(400, "code is missing")
        if context_id and body.get("language"):
            raise Refusal(400, "Give either context_id or language, not both")
        context = self.find_context(context_id) if context_id else self.contexts.default(language_in(body))

        self.set_header("Content-Type", "application/x-ndjson")
        self.flush()  # The SDKs' request timeout runs until the head arrives.
        keepalive = PeriodicCallback(lambda: self.send({"type": "keepalive"}), KEEPALIVE_MILLISECONDS)
        keepalive.start()
        try:
            async for event in context.run(code, variables, self.abandoned):
                await self.send(event)
        finally:
            keepalive.stop()
        await self.send({"type": "end_of_execution"})


class AllContexts(Handler):
    def get(self) -> None:
        self.reply([context.describe() for context in self.contexts.by_id.values()])

    async def post(self) -> None:
        body = self.read_body()
        language, cwd = language_in(body), os.path.join(DEFAULT_CWD, text_in(body, "cwd") or DEFAULT_CWD)
        if not os.path.isdir(cwd):
            raise Refusal(400, f"{cwd} is not a directory")
        context = await self.contexts.create(language, cwd)
        self.reply(context.describe())


class OneContext(Handler):
    async def delete(self, context_id: str) -> None:
        await self.contexts.remove(self.find_context(context_id))
        self.reply(None)


class Restart(Handler):
    async def post(self, context_id: str) -> None:
        context = self.find_context(context_id)
        await context.stop()
        await context.start()
        self.reply(None)


def application(contexts: Contexts) -> Application:
    routes = {
        "/health": Health,
        "/execute": Execute,
        "/contexts": AllContexts,
        "/contexts/([^/]+)": OneContext,
        "/contexts/([^/]+)/restart": Restart,
    }
    return Application([(path, handler, {"contexts": contexts}) for path, handler in routes.items()])


def serve(listener: socket.socket) -> None:
    async def run() -> None:
        contexts = Contexts()
        # Nothing is answered before this, so a template's snapshot holds a kernel that has already run something.
        await contexts.default(PYTHON).start()
        HTTPServer(application(contexts)).add_socket(listener)
        await asyncio.Event().wait()

    logging.basicConfig(format="%(asctime)s %(message)s")
    listener.setblocking(False)
    asyncio.run(run())
