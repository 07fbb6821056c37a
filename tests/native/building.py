"""Builds through the admin routes."""

import uuid

from tests.harness import wait_for
from tests.native.client import expect

ADMIN = "/admin/api/v1/templates"
SEED = {"from_template": {"base": "seed:latest"}}


def enter(client, **fields) -> str:
    name = f"t-{uuid.uuid4().hex[:12]}"
    assert expect(client.call("POST", ADMIN, {"name": name, **fields}), 201)["variants"] == []
    return name


def submit(client, name, *steps, origin=SEED, **fields):
    recipe = {"metadata": {"description": "For a test"}, "origin": origin, "steps": steps}
    return client.call("POST", f"{ADMIN}/{name}/builds", {"recipe": recipe, **fields})


def follow(client, job: dict) -> dict:
    path = f"{ADMIN}/{job['template_name']}/builds/{job['job_id']}"
    return wait_for(lambda: (job := client.get(path))["completed_at"] and job, "the build", 120)


def build(client, name, *steps, **fields) -> dict:
    return follow(client, expect(submit(client, name, *steps, **fields), 202))
