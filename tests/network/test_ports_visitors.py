"""One sandbox calls another's public URL. The gateway judges the name, and hands the request to the front door."""

import json

import pytest

from tests.blackbox.ports_support import Site
from tests.lab import plan

SECURE = "https://alcove.test:8443"
TOKEN = "e2b-traffic-access-token"
CLOSED = {"denyOut": ["0.0.0.0/0"]}


@pytest.fixture(scope="module", params=[SECURE, "http://alcove.test"])
def public(lab, request):
    with lab.server(arguments=["--public-url", request.param], listen=False) as server:
        yield server


@pytest.fixture(scope="module")
def callee(public):
    with Site(public) as site:
        yield site.serve()


@pytest.fixture(scope="module")
def private(public):
    with Site(public, network={"allowPublicTraffic": False}) as site:
        yield site.serve()


@pytest.fixture(scope="module")
def caller(public):
    with Site(public) as site:
        yield site


def url(site: Site, port: int = 8000) -> str:
    return f"{site.server.url.split(':')[0]}://{site.host(port)}"


def call(caller: Site, target: str, headers=None, options: str = "") -> tuple[int, str]:
    """The status, which is 0 if none came, and the body."""
    options += "".join(f" -H '{name}: {value}'" for name, value in (headers or {}).items())
    body, _, status = caller.run(f"curl -s -w ' %{{http_code}}' {options} {target}").stdout.rpartition(" ")
    return int(status), body


def test_a_sandbox_reaches_another_by_its_public_url(caller, callee):
    status, body = call(caller, url(callee) + "/path", {"X-Forwarded-For": "192.0.2.1"})
    seen = json.loads(body)
    assert (status, seen["path"], seen["headers"]["host"]) == (200, "/path", callee.host())
    assert "x-forwarded-for" not in seen["headers"]
    assert caller.output(f"curl -sS {url(callee)}/large/32 | wc -c") == str(32 << 20)


def test_a_sandbox_holds_a_websocket_to_another(caller, callee):
    program = f"""if True:
        import http.client, urllib.parse
        target = urllib.parse.urlsplit("{url(callee)}")
        kind = http.client.HTTPSConnection if target.scheme == "https" else http.client.HTTPConnection
        client = kind(target.netloc)
        client.request("GET", "/socket/visitor", headers={{"Connection": "Upgrade", "Upgrade": "websocket"}})
        socket = client.sock
        status = client.getresponse().status
        socket.sendall(b"ping")
        print(status, socket.recv(4).decode())
    """
    assert caller.python(program) == "101 ping"
    callee.await_leaving("/socket/visitor")


def test_the_callers_policy_judges_the_name(public, callee):
    name = callee.host().split(":")[0]
    with Site(public, network={**CLOSED, "allowOut": [name]}) as caller:
        assert call(caller, url(callee))[0] == 200
        assert call(caller, url(callee, 8001))[0] == 0
        assert call(caller, url(callee), {"Host": callee.host(8001)})[0] in (403, 421)
        assert public.api("PUT", f"{caller.path}/network", CLOSED).status == 204
        assert call(caller, url(callee))[0] == 0


def test_tokens_are_needed_as_from_outside(caller, private):
    assert call(caller, url(private))[0] == 403
    assert call(caller, url(private), {TOKEN: private.created["trafficAccessToken"]})[0] == 200
    files = f"{url(private, 49983)}/files?path=/tmp/app.py"
    assert call(caller, files)[0] == 401
    assert call(caller, files, {"X-Access-Token": private.token})[0] == 200


@pytest.mark.parametrize("public", [SECURE], indirect=True)
def test_a_rule_keyed_by_the_host_and_its_port_brings_the_token(public, private):
    headers = {TOKEN: private.created["trafficAccessToken"], "X-Added": "yes"}
    with Site(public, network={"rules": {private.host(): [{"transform": {"headers": headers}}]}}) as caller:
        status, body = call(caller, url(private))
    assert (status, json.loads(body)["headers"]["x-added"]) == (200, "yes")
    assert headers[TOKEN] not in body


def test_routing_headers_count_for_nothing(caller, callee, private):
    status, body = call(caller, url(callee) + "/files?path=/etc/hostname", private.headers)
    assert (status, json.loads(body)["headers"]["host"]) == (200, callee.host())


def test_there_is_no_way_to_the_api(public, caller, callee):
    key, domain = {"X-API-Key": public.key}, public.env["E2B_DOMAIN"]
    assert json.loads(call(caller, url(callee) + "/v2/sandboxes", key)[1])["path"] == "/v2/sandboxes"
    for host in (domain, f"api.{domain}", "localhost", f"x-{callee.id}.{domain}"):
        assert call(caller, url(callee) + "/v2/sandboxes", {**key, "Host": host})[0] in (403, 421), host
        assert call(caller, url(callee) + "/health", {**callee.headers, "Host": host})[0] in (403, 421), host
    assert call(caller, f"{public.url}/v2/sandboxes", key, "-k")[0] == 0
    assert call(caller, f"{public.url}/v2/sandboxes", key, f"-k --connect-to ::{plan.HOST}:")[0] == 0


def test_no_wildcard_gives_a_header_to_a_sandbox(public, callee):
    rules = {"*.alcove.test": [{"transform": {"headers": {"X-Key": "meant for another host"}}}]}
    with Site(public, network={"rules": rules}) as caller:
        status, body = call(
            caller, f"https://{callee.host()}:{public.port}" if ":" not in callee.host() else url(callee)
        )
        assert status == 200 and "x-key" not in json.loads(body)["headers"]
