"""Reaching what a sandbox serves, by its name and by the routing headers."""

import hashlib
import os
import resource
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

from tests.blackbox.ports_support import UPGRADE, Site, echoes
from tests.blackbox.state import need_criu
from tests.blackbox.wire import CHUNKED, MIB, Connection, chunk, descriptors, head, refusal, settles
from tests.harness import Server, resident_bytes, wait_for

BROWSER = {"User-Agent": "Mozilla/5.0", "Accept": "text/html,*/*", "Sec-Fetch-Mode": "navigate"}
NOT_FOUND = (502, "The sandbox was not found")
NOT_OPEN = (502, "The sandbox is running but port is not open")
TOKEN = "E2b-Traffic-Access-Token"
PRIVATE = {"allowPublicTraffic": False}


@pytest.fixture(scope="module")
def site(server):
    with Site(server) as created:
        yield created.serve()


@pytest.fixture
def own_site(server):
    with Site(server) as created:
        yield created.serve()


def ended(connection: Connection) -> bool:
    with suppress(ConnectionResetError):
        return connection.closed_by_server()
    return True


def test_curl_opens_a_name_under_localhost(site):
    command = ["curl", "-sSf", "--noproxy", "*", f"http://{site.host()}/large/1"]
    assert subprocess.run(command, capture_output=True, check=True).stdout == bytes(MIB)


def test_the_app_sees_the_request_as_it_was_sent(site):
    path = "/a%2Fb/../c?signature=x+y&broken=%zz&"
    forged = {"X-Forwarded-For": "192.0.2.1", "X-Forwarded-Host": "other", "Forwarded": "for=192.0.2.1"}
    reply = site.visit(path, {"Accept-Encoding": "br", **forged})
    assert reply.headers.get_all("Set-Cookie") == ["a=1", "b=2"]
    assert reply.json["path"] == path
    assert reply.json["headers"] == {
        "host": site.host(),
        "accept-encoding": "br",
        "connection": "close",
        "x-forwarded-for": "127.0.0.1",
        "x-forwarded-host": site.host(),
        "x-forwarded-proto": "http",
    }


@pytest.mark.parametrize("name", ["8000-{id}.localhost", "8000-{ID}.LocalHost.:1", "8000-{id}-client.localhost:80"])
@pytest.mark.parametrize("path", ["/health", "/files", "/sandboxes"])
def test_every_path_under_a_sandboxs_name_is_the_apps(site, name, path):
    host = name.format(id=site.id, ID=site.id.upper())
    assert site.visit(path, {"Host": host, **site.headers}).json["path"] == path


@pytest.mark.parametrize("name", ["api.localhost", "8000-{id}.localhost.example.com", "8000-{id}.a.localhost", ""])
def test_other_names_are_the_apis(site, name):
    assert site.visit("/health", {"Host": name.format(id=site.id)}).json == {"status": "ok"}


def test_each_request_of_a_connection_is_routed_by_itself(server, site):
    routing = {"E2b-Sandbox-Id": site.id, "E2b-Sandbox-Port": "8000"}
    requests = [head("GET", "/health", headers) for headers in (routing, {}, {"Host": site.host()}, site.routing)]
    with Connection(server, b"".join(requests)) as connection:
        by_headers, api, by_name, envd = (connection.reply() for _ in requests)
    assert (by_headers.json["path"], api.json, by_name.json["path"]) == ("/health", {"status": "ok"}, "/health")
    assert by_headers.headers["Vary"] == "E2b-Sandbox-Id, E2b-Sandbox-Port"
    assert envd.status == 204


def test_envd_has_a_name_too(site):
    site.upload("/tmp/a", b"text")
    assert site.visit("/files?path=/tmp/a", port=49983).status == 401
    assert site.visit("/files?path=/tmp/a", {"X-Access-Token": site.token}, port=49983).body == b"text"
    assert site.visit(site.signed_url("read", "/tmp/a"), port=49983).body == b"text"


@pytest.mark.parametrize(("address", "port"), [("::1", 8001), ("0.0.0.0", 8002), ("169.254.0.21", 8003)])
def test_any_address_of_the_guest_will_do(site, address, port):
    assert site.serve(address, port).visit(port=port).status == 200


def test_a_request_that_comes_early_is_answered_as_soon_as_the_port_listens(site):
    def answered(port):
        with site.open("/", {"Host": site.host(port)}) as connection:
            site.serve(port=port)
            return connection.reply().status == 200

    assert any(map(answered, range(8010, 8020)))  # envd waits a second, which a busy host can miss.


def test_the_loopback_can_be_hidden(server):
    with Site(server, network={"exposeLocalhostPorts": False}) as site:
        assert refusal(site.serve().visit()) == NOT_OPEN
        assert site.serve("0.0.0.0", 8001).visit(port=8001).status == 200


def test_our_credentials_stay_outside_and_the_apps_go_in(server, site):
    theirs = {"x-api-key": "a", "x-access-token": "b", "authorization": "Bearer c", "cookie": "d=e"}
    assert site.visit(headers=theirs).json["headers"].items() >= theirs.items()
    ours = {"X-API-Key": server.key, "X-Access-Token": site.token, "Authorization": f"Bearer {server.key}", TOKEN: "t"}
    assert not site.visit(headers=ours).json["headers"].keys() & {name.lower() for name in ours}
    with site.open("/", {"X-API-Key": "a", "x-api-key": server.key}) as connection:
        assert server.key.encode() not in connection.reply().body


def test_private_ports_need_the_traffic_token(server):
    with Site(server, network=PRIVATE) as site:
        token = site.serve().created["trafficAccessToken"]
        secured = "Sandbox is secured with traffic access token."
        assert refusal(site.visit()) == (403, f"{secured} Token header 'e2b-traffic-access-token' is missing")
        for wrong in (token[:-1], site.token):
            invalid = f"{secured} Provided token in header 'e2b-traffic-access-token' is invalid"
            assert refusal(site.visit(headers={TOKEN: wrong})) == (403, invalid)
        assert site.visit("/socket", UPGRADE).status == 403
        assert site.request("GET", "/", headers={"E2b-Sandbox-Port": "8000"}).status == 403
        reply = site.visit(headers={TOKEN: token})
        assert reply.status == 200
        assert token.encode() not in reply.body


def test_cors_is_the_apps_business(site):
    preflight = {"Origin": "https://app.example", "Access-Control-Request-Method": "PUT"}
    reply = site.visit(headers=preflight, method="OPTIONS")
    assert (reply.json["method"], reply.headers["Access-Control-Allow-Origin"]) == ("OPTIONS", None)
    assert site.visit(headers=preflight, method="OPTIONS", port=49983).headers["Access-Control-Allow-Origin"] == "*"


def test_a_sandboxs_mask_beats_the_operators():
    with Server("ports: {mask_request_host: '${PORT}-any.e2b.app'}") as server:
        for network, host in (({}, "8000-any.e2b.app"), ({"maskRequestHost": "localhost:${PORT}"}, "localhost:8000")):
            with Site(server, network=network) as site:
                seen = site.serve().visit().json["headers"]
                assert (seen["host"], seen["x-forwarded-host"]) == (host, site.host())


def test_https_ports_are_reached_over_tls(server):
    with Site(server, network={"httpsPorts": [8000, 8001]}) as site:
        assert site.serve(tls=True).visit().json["tls"]
        assert len(site.visit("/large/8").body) == 8 * MIB
        with site.switch() as connection:
            assert echoes(connection)
        site.launch("socat TCP-LISTEN:8001,fork SYSTEM:'echo HTTP/1.1 400 No'", 8001)
        reply = site.visit(port=8001)
        assert refusal(reply) == NOT_OPEN
        assert "httpsPorts" in reply.json["reason"]


@pytest.mark.heavy
def test_large_bodies_stream_in_bounded_memory(server, site):
    before = resident_bytes(server.process.pid)
    part, digest = os.urandom(MIB), hashlib.sha256()
    with site.open("/", CHUNKED, "POST") as upload:
        for _ in range(128):
            upload.send(chunk(part))
            digest.update(part)
        upload.send(chunk(b""))
        assert upload.reply().json["sha256"] == digest.hexdigest()
    with site.open("/large/256") as download:
        download.read_head()
        for index in range(256):
            assert download.input.read(MIB) == bytes([index]) * MIB
            assert resident_bytes(server.process.pid) < before + 32 * MIB


@pytest.mark.parametrize("reset", [False, True])
def test_events_arrive_at_once_and_a_hang_up_reaches_the_app(site, reset):
    connection = site.open(f"/events/{reset}")
    assert connection.read_head().headers["Content-Type"] == "text/event-stream"
    assert next(connection.chunks()) == b"data: first\n\n"
    connection.close(reset)
    site.await_leaving(f"/events/{reset}")


def test_a_reply_that_the_app_breaks_off_does_not_look_whole(site):
    with site.open("/crash") as connection, pytest.raises((EOFError, ConnectionResetError)):
        connection.reply()


@pytest.mark.parametrize("reset", [False, True])
def test_a_websocket_echoes_and_a_close_reaches_the_app(site, reset):
    connection = site.switch(f"/socket/{reset}")
    data = os.urandom(16 * MIB)
    with ThreadPoolExecutor() as pool:
        pool.submit(connection.send, data)
        assert connection.input.read(len(data)) == data
    connection.close(reset)
    site.await_leaving(f"/socket/{reset}")


def test_the_apps_close_reaches_the_client(site):
    with site.switch() as connection:
        connection.send(b"bye")
        assert connection.closed_by_server()


@pytest.mark.parametrize("address", ["127.0.0.1", "169.254.0.21"])
def test_a_websocket_lives_through_a_checkpoint_and_a_fork(server, address):
    need_criu(server)
    with Site(server) as site, site.serve(address).switch() as connection, ThreadPoolExecutor() as pool:
        snapshot, fork = pool.submit(site.post, "snapshots"), pool.submit(site.post, "fork")
        while not (snapshot.done() and fork.done()):
            assert echoes(connection, os.urandom(1000))
            assert site.visit().status == 200
        assert echoes(connection)
        server.api("DELETE", f"/templates/{snapshot.result().json['snapshotID']}")

        with Site.existing(server, fork.result().json[0]["sandbox"]) as child:
            child.await_leaving("/socket")
            assert child.visit().status == 200
        assert echoes(connection)


@pytest.mark.parametrize("end", [Site.kill, lambda site: site.post("pause")], ids=["kill", "pause"])
def test_the_end_of_a_sandbox_ends_its_connections(own_site, end):
    with own_site.switch() as connection:
        end(own_site)
        assert ended(connection)
    assert own_site.visit().json == {"sandboxId": own_site.id, "message": NOT_FOUND[1], "code": 502}


def test_traffic_with_its_token_resumes_a_sandbox(server):
    with Site(server, autoPause=True, autoResume={"enabled": True}, network=PRIVATE) as site:
        site.serve().post("pause")
        assert site.visit("/health").status == 403
        assert site.info()["state"] == "paused"
        reply = site.visit("/health", {TOKEN: site.created["trafficAccessToken"]}, method="POST", body=b"held")
        assert reply.json["sha256"] == hashlib.sha256(b"held").hexdigest()
        assert site.info()["state"] == "running"


def test_errors_are_upstreams(site):
    assert site.visit(port=9).json == {"sandboxId": site.id, "message": NOT_OPEN[1], "port": 9, "code": 502}
    assert refusal(site.visit("/garbage")) == NOT_OPEN
    assert refusal(site.visit(headers={"Host": "80-unknown.localhost"})) == NOT_FOUND
    assert [site.visit(port=port).status for port in (0, 65536, 10**30)] == [400] * 3


@pytest.mark.parametrize(
    ("headers", "kind"),
    [
        (BROWSER, "text/html"),
        ({"User-Agent": "Mozilla/5.0"}, "text/html"),
        ({**BROWSER, "Sec-Fetch-Mode": "cors"}, "application/json"),
        ({**BROWSER, "Accept": "application/json"}, "application/json"),
        ({"User-Agent": "Mozilla/5.0", "X-Requested-With": "XMLHttpRequest"}, "application/json"),
        ({"User-Agent": "curl/8"}, "application/json"),
    ],
)
def test_only_a_person_gets_a_page_and_text_stays_text(server, headers, kind):
    reply = server.request("GET", "/", headers={"Host": "80-<img src=x>&.localhost", **headers})
    assert (reply.status, reply.headers.get_content_type()) == (502, kind)
    assert NOT_FOUND[1].encode() in reply.body
    assert (b"&#60;img src=x&#62;&#38;" if kind == "text/html" else b'"<img src=x>&"') in reply.body


@pytest.mark.heavy
def test_a_crowd_at_one_sandbox_leaves_room_for_its_owner_and_for_others(server, site, own_site):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    guest_descriptors = own_site.output("ls /proc/1/fd | wc -l")
    before = descriptors(server)
    with ExitStack() as stack:
        crowd = []
        while (reply := stack.enter_context(connection := own_site.open("/socket", UPGRADE)).reply()).status == 101:
            crowd.append(connection)
        limit = len(crowd)
        assert refusal(reply) == (429, f"The sandbox has too many concurrent incoming connections (limit: {limit})")
        assert reply.json["connectionLimit"] == limit
        assert (own_site.output("echo here"), site.visit().status) == ("here", 200)
        crowd[0].close()
        wait_for(lambda: own_site.visit().status == 200, "a place to come free")
    wait_for(lambda: descriptors(server) < before + limit // 2, "the server to let go")  # A pool may have grown.
    settles(lambda: own_site.output("ls /proc/1/fd | wc -l"), guest_descriptors)


@pytest.mark.parametrize("port", [8000, 49983])
def test_a_server_out_of_descriptors_says_so(server, site, port):
    limits = resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE)
    with Connection(server, head("GET", "/health")) as connection:
        connection.reply()
        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
        try:
            connection.send(head("GET", "/health", {"Host": site.host(port)}))
            status, message = refusal(connection.reply())
        finally:
            resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, limits)
    assert (status, message.split(":")[0]) == (503, "the server is overloaded")
