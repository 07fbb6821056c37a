"""What takes the place of E2B's cloud in the lab, and of the hosts, images and templates that its tests name."""

import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path

from aiohttp import web
from e2b import Template, wait_for_url

from tests.harness import RUNTIME, Server
from tests.lab import Lab, httpbin, plan
from tests.lab.web import Site
from tests.templates.oci import image

DOMAIN = "alcove.test"
DOCKER_HUB = "registry-1.docker.io"
CONNECTIVITY_CHECK = "connectivitycheck.gstatic.com"
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
TRUST_VARIABLES = ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"]


def always(status: int, **headers: str) -> Site:
    async def answer(_: web.BaseRequest) -> web.StreamResponse:
        return web.Response(status=status, headers=headers)

    return answer


def serve_hosts(lab: Lab) -> None:
    lab.dns.records[CONNECTIVITY_CHECK] = [plan.NET]
    lab.web.sites[CONNECTIVITY_CHECK] = always(204)
    lab.web.sites["1.1.1.1"] = always(301, Location="https://example.com/")
    lab.web.sites["8.8.8.8"] = always(302, Location="https://example.org/")


def serve_images(lab: Lab, roots: Mapping[str, bytes]) -> None:
    """A read-only Docker Hub, from names such as ubuntu:22.04 and their root filesystems as tar archives."""
    images = {root: image(root, env=[f"PATH={PATH}"]) for root in set(roots.values())}
    pages = {"/v2/": b"{}"}
    for name, root in roots.items():
        repository, _, tag = name.partition(":")
        pages |= images[root].pages(repository if "/" in repository else f"library/{repository}", tag or "latest")
    lab.dns.records[DOCKER_HUB] = [plan.ORG]
    lab.web.sites[DOCKER_HUB] = pages


def cloud(lab: Lab, config: str = "", runtime: str = RUNTIME) -> Server:
    """A server that a client finds as it does E2B's: by a domain alone, on port 443."""
    certificate, key = lab.ca.issue(DOMAIN, f"*.{DOMAIN}")
    settings = f"public_url: https://{DOMAIN}\ntls: {{certificate: {certificate}, key: {key}}}\n{config}"
    return lab.server(settings, listen=False, runtime=runtime)


def client_variables(lab: Lab, server: Server) -> dict[str, str]:
    """None of E2B's variables for URLs is among them, since upstream's mocks are bound to the domain."""
    wanted = ["E2B_API_KEY", "E2B_DOMAIN", *(name for name in server.env if name.startswith("SPACE_"))]
    return {name: server.env[name] for name in wanted} | dict.fromkeys(TRUST_VARIABLES, str(lab.ca.file))


def trusting_node(lab: Lab) -> Path:
    """A directory for PATH. Node takes a CA only from a variable, which is lost where a test picks a child's own."""
    directory = lab.directory / "bin"
    directory.mkdir()
    if node := shutil.which("node"):
        launch = f'NODE_EXTRA_CA_CERTS=${{NODE_EXTRA_CA_CERTS:-{lab.ca.file}}} exec {shlex.quote(node)} "$@"'
        (directory / "node").write_text(f"#!/bin/sh\n{launch}\n")
        (directory / "node").chmod(0o755)
    return directory


def build_httpbin(server: Server) -> None:
    source = Path(httpbin.__file__)
    template = Template(file_context_path=source.parent).from_template("base").copy(source.name, "/home/user/")
    ready = wait_for_url(f"http://localhost:{httpbin.PORT}/status/200")
    started = template.set_start_cmd(f"python3 /home/user/{source.name}", ready)
    Template.build(started, "httpbin", cpu_count=1, memory_mb=512, api_key=server.key, domain=DOMAIN)
