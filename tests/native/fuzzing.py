"""Hooks that put real ids into the requests that Schemathesis makes up, so that they get past 401 and 404."""

import re
import uuid
from collections.abc import MutableMapping
from functools import cached_property

from tests.harness import wait_for
from tests.native.building import ADMIN, build, enter, follow
from tests.native.client import Client, Sandbox, expect
from tests.native.commands import Session, command, until
from tests.native.network_support import reference
from tests.native.tenants import KEYS, TENANTS, add_key, add_tenant
from tests.native.warm import pin

ID = re.compile(r"([a-z]+_)?[0-9a-f-]{36}")
PORT = 8000
WEB_SERVER = f"""
import http.server
class Handler(http.server.BaseHTTPRequestHandler):
    do_GET = do_PUT = lambda self: self.send_error(200)
server = http.server.HTTPServer(("", {PORT}), Handler)
print("listening", flush=True)
server.serve_forever()
"""


class World:
    """Things that exist, each made when a request first needs it."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.issued: set[str] = set()  # In replies, from where a link may take them.

    @cached_property
    def box(self) -> Sandbox:
        """The creates that were made up may have taken every place."""
        while (reply := self.client.call("POST", "/v1/sandboxes", {"template": "seed:latest"})).status == 429:
            with Sandbox(self.client, self.client.get("/v1/sandboxes")["data"][-1]["id"]):
                pass
        return Sandbox(self.client, self.client.result(reply)["sandbox_id"])

    @cached_property
    def operation(self) -> str:
        return expect(self.box.call("POST", ":wake"), 202)["operation_id"]

    @cached_property
    def snapshot(self) -> dict:
        return self.box.do("checkpoint", {"memory": False})["controller_response"]

    @cached_property
    def command(self) -> Session:
        return command(self.box, "echo", "hello")

    @cached_property
    def process(self) -> str:
        session = command(self.box, "python3", "-c", WEB_SERVER)
        with session.events() as events:
            until(events, b"listening")
        return session.id

    @cached_property
    def port_session(self) -> Session:
        assert self.process
        return Session(self.box, "/port-sessions", {"port": PORT, "protocol": "http"})

    @cached_property
    def template(self) -> str:
        return enter(self.client)

    @cached_property
    def job(self) -> str:
        return build(self.client, self.template)["job_id"]

    @cached_property
    def pool(self) -> str:
        return pin(self.client.server, 0)["id"]

    @cached_property
    def tenant(self) -> str:
        add_tenant(self.client.server, name := uuid.uuid4().hex)
        return name

    def session(self, path: str) -> Session:
        return self.port_session if "/proxy" in path else self.command

    def value(self, name: str, made_up, path: str):
        """Something real for a parameter, a header or a key of the body. A malformed id stays so."""
        ids = {
            "id": lambda: self.box.id,
            "operation_id": lambda: self.operation,
            "snapshot_id": lambda: self.snapshot["snapshot_id"],
            "job_id": lambda: self.job,
            "pool_id": lambda: self.pool,
            "key_id": lambda: add_key(self.client.server, "default")["id"],
            "session_id": lambda: self.session(path).id,
            "credential_reference_id": lambda: reference(self.client, value="secret"),
        }
        names = {
            "process_id": lambda: self.process,
            "tenant": lambda: self.tenant,
            "snapshot_name": lambda: self.snapshot["snapshot_name"],
            "template": lambda: "base",
            "template_name": lambda: "base",
            "user": lambda: "root",
            "email": lambda: "root@local",
            "password": lambda: self.client.server.key,
            "X-Space-Egress-Profiles": lambda: "+offline",
        }
        if path.startswith(f"{ADMIN}/"):
            names["name"] = lambda: self.template
        if path in (TENANTS, KEYS):
            names["name"] = lambda: uuid.uuid4().hex
        if not isinstance(made_up, str) or made_up in self.issued:
            return made_up
        return (ids | names)[name]() if name in names or (name in ids and ID.fullmatch(made_up)) else made_up


class Guide:
    """Each route gets a world of its own. One request in eight goes as it was made up, and some without a token."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.world = World(client)
        self.route = ""
        self.count = 0
        self.served: set[str] = set()
        self.accepted: set[str] = set()

    def clear(self) -> None:
        while sandboxes := self.client.get("/v1/sandboxes")["data"]:
            with Sandbox(self.client, sandboxes[0]["id"]):
                pass
        self.world = World(self.client)

    def before_call(self, context, case, kwargs) -> None:
        route = "links" if case.meta.phase.name == "stateful" else case.operation.label
        if route != self.route:
            self.route, self.count = route, 0
            self.clear()
        self.count += 1
        token = self.client.server.key
        if self.count % 8 != 0:
            if key := case.headers.get("Idempotency-Key"):
                case.headers["Idempotency-Key"] = f"{uuid.uuid4()}{key}"[: max(len(key), 36)]
            for values in (case.path_parameters, case.headers, case.body):
                if isinstance(values, MutableMapping):
                    values.update({name: self.world.value(name, value, case.path) for name, value in values.items()})
            if case.path.startswith("/v1/sessions/"):
                token = self.world.session(case.path).token
        if self.count % 4 == 1:
            case.headers["Accept"] = "text/event-stream"
            if isinstance(case.body, dict) and "command" in case.body:
                case.body["command"] = ["echo", "hello"]  # It runs now, and must end.
        if self.count % 32 != 0:
            case.headers["Authorization"] = f"Bearer {token}"

    def after_call(self, context, case, response) -> None:
        succeeded = response.status_code // 100 == 2
        if succeeded:
            self.served.add(case.operation.label)
        if response.status_code == 202 and case.path.startswith(ADMIN):
            follow(self.client, response.json())
        elif response.status_code == 202 and case.path.startswith("/v1/"):
            accepted = response.json()
            self.accepted.add(accepted["operation_id"])
            self.world.issued |= {accepted["operation_id"], accepted["sandbox_id"]}
        if response.status_code == 429 or (succeeded and case.method == "DELETE"):
            self.clear()

    def operations(self) -> list[dict]:
        """All that were accepted, once they have ended."""

        def ended(id: str) -> dict:
            return wait_for(lambda: (found := self.client.get(f"/v1/operations/{id}"))["completed_at"] and found, id)

        self.clear()
        return [ended(id) for id in self.accepted]
