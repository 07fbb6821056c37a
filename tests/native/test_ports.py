from urllib.parse import urlsplit

import pytest

from tests.harness import wait_for
from tests.native.client import expect, refusal
from tests.native.network_support import through_e2b, with_sdk

HEADER = "e2b-traffic-access-token"


def change(box, verb, port=8000, key=None, **body):
    return expect(box.call("POST", f"/ports/{port}/{verb}", body or None, key=key), 200)["exposure"]


def serve(box):
    """Returns a function that gives the status of a request with some token."""
    sandbox = with_sdk(box)
    sandbox.commands.run("python3 -m http.server 8000", background=True, timeout=0).disconnect()

    def visit(token=None):
        headers = {"Host": sandbox.get_host(8000)} | ({HEADER: token} if token else {})
        return box.client.server.request("GET", "/", None, headers).status

    wait_for(lambda: visit(sandbox.traffic_access_token) == 200, "the port to open")
    return visit


def test_an_exposure_decides_who_reaches_a_port(box):
    visit = serve(box)
    assert box.get("/ports") == {"exposures": []} and visit() == 403

    private = change(box, "open")
    token = private["token"]["value"]
    expected = {"port": 8000, "protocol": "tcp", "visibility": "private", "desired_state": "open"}
    assert private.items() >= (expected | {"apply_state": "applied"}).items() and private["token"]["header"] == HEADER
    assert urlsplit(private["url"]).netloc == with_sdk(box).get_host(8000)
    assert (visit(), visit("wrong"), visit(token)) == (403, 403, 200)

    public = change(box, "open", visibility="public", protocol="tcp")
    assert (public["token"], public["created_at"], visit()) == (None, private["created_at"], 200)

    closed = change(box, "close")
    assert (closed["desired_state"], closed["visibility"], visit(), visit(token)) == ("closed", "public", 403, 403)
    assert box.get("/ports") == {"exposures": [closed]}
    assert (change(box, "open")["visibility"], visit()) == ("private", 403)


def test_a_public_sandbox_can_have_a_private_port(client):
    with through_e2b(client) as box:
        visit = serve(box)
        change(box, "close", 8001)
        assert visit() == 200
        token = change(box, "open", visibility="private")["token"]["value"]
        assert (visit(), visit(token)) == (403, 200)
        to_envd = {"E2b-Sandbox-Id": box.e2b_id, "X-Access-Token": token}
        assert client.server.request("GET", "/files?path=/etc/hostname", None, to_envd).status == 401


def test_exposures_outlast_the_server(own_client):
    with own_client.create() as box:
        visit, opened = serve(box), change(box, "open", key="first", visibility="public")
        closed = change(box, "close")
        own_client.server.stop()
        own_client.server.start()
        assert change(box, "open", key="first", visibility="public") == opened
        assert box.get("/ports") == {"exposures": [closed]} and visit() == 403
        assert refusal(box.call("POST", "/ports/8001/open", {"visibility": "public"}, key="first"))[0] == 409


def test_128_ports_may_be_open(box):
    for port in range(128, 0, -1):
        change(box, "open", port)
    assert refusal(box.call("POST", "/ports/129/open"))[:2] == (429, "quota_exceeded")
    change(box, "close", 1)
    change(box, "open", 129)
    assert [exposure["port"] for exposure in box.get("/ports")["exposures"]] == list(range(1, 130))


@pytest.mark.parametrize("verb", ["open", "close"])
def test_a_bad_change_is_refused(box, verb):
    for port in (0, 65536, 49983, "http"):
        assert refusal(box.call("POST", f"/ports/{port}/{verb}"))[0] == 400
    assert refusal(box.call("POST", f"/ports/80/{verb}", {"protocol": "udp"}))[0] == 422
    assert box.get("/ports") == {"exposures": []}
