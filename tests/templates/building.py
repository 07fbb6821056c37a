"""Builds through the official SDK."""

import uuid
from dataclasses import dataclass

from e2b import Sandbox, Template

from tests.harness import Server, wait_for


@dataclass
class Built:
    name: str
    template_id: str
    build_id: str
    log: list[str]

    @property
    def cached(self) -> list[str]:
        """The steps that came from the cache."""
        return [line.split()[1].strip("[]").split("/")[0] for line in self.log if line.startswith("CACHED ")]


def fresh_name() -> str:
    return f"t-{uuid.uuid4().hex[:12]}"


def on_base(context=None):
    return Template(file_context_path=context or ".").from_template("base")


def build(template, name: str | None = None, **options) -> Built:
    log = []
    name = name or fresh_name()
    info = Template.build(template, name, on_build_logs=lambda entry: log.append(entry.message), **options)
    return Built(name, info.template_id, info.build_id, log)


def output(template: str, script: str, **options) -> str:
    """Of a script in a new sandbox."""
    with Sandbox.create(template, **options) as sandbox:
        return sandbox.commands.run(script).stdout.strip()


def follow(server: Server, template_id: str, build_id: str) -> dict:
    """The status of a build, once it has ended."""
    path = f"/templates/{template_id}/builds/{build_id}/status"
    return wait_for(
        lambda: (status := server.api("GET", path).json)["status"] != "building" and status, "the build", 120
    )
