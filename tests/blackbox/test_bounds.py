"""The limits of docs/limits.md that no other test reaches: each takes its figure, and refuses one more."""

import json
import re
from pathlib import Path
from uuid import uuid4

import pytest

from tests.blackbox.state import query
from tests.blackbox.wire import MIB, OCTETS, Box, Connection, head, refusal, settles, shell
from tests.harness import Server
from tests.native import network_support as native
from tests.native.client import Client, expect

JSON = {"Content-Type": "application/json"}
UNUSED_ADDRESS = "198.51.100.1"  # Named only to a paused sandbox, which sends nothing.


@pytest.fixture(scope="module")
def shared(server):
    with Box(server) as box:
        yield box


@pytest.fixture(scope="module")
def paused(server):
    with Box(server) as box:
        assert box.post("pause").status == 204
        yield box


def assert_bound(ask, limit, refused=400):
    """`ask` makes a request of a given size."""
    reply = ask(limit)
    assert 200 <= reply.status < 300, reply.body
    reply = ask(limit + 1)
    assert reply.status == refused, reply.body


def cases(table):
    return pytest.mark.parametrize(("limit", "build"), table.values(), ids=table)


def rules(headers=None, domains=("example.com",)):
    return {"rules": {domain: [{"transform": {"headers": headers or {"A": "b"}}}] for domain in domains}}


def long_domain(size):
    return ("a" * 49 + ".") * 2 + "b" * (size - 100)


def proxy_with_ca(size):
    bundle = Path("/etc/ssl/certs/ca-certificates.crt").read_text()
    certificate = re.search(r"-----BEGIN.*?END CERTIFICATE-----\n", bundle, re.DOTALL)[0]
    tls = {"enabled": True, "caCert": certificate.ljust(size, "\n")}
    return {"egressProxy": {"address": f"{UNUSED_ADDRESS}:1080", "tls": tls}}


@cases(
    {
        "domains": (10, lambda n: rules(domains=[f"d{i}.example.com" for i in range(n)])),
        "domain": (128, lambda n: rules(domains=[long_domain(n)])),
        "headers": (20, lambda n: rules({f"H{i}": "v" for i in range(n)})),
        "name": (64, lambda n: rules({"H" * n: "v"})),
        "value": (2048, lambda n: rules({"H": "v" * n})),
        "secrets": (32, lambda n: rules({"H": "".join(f"${{e2b.secrets.s{i}}}" for i in range(n))})),
        "resolvers": (8, lambda n: {"dnsServers": [f"{UNUSED_ADDRESS}:{port + 1}" for port in range(n)]}),
        "CA": (65536, proxy_with_ca),
    }
)
def test_policy(server, paused, limit, build):
    assert_bound(lambda size: server.api("PUT", f"{paused.path}/network", build(size)), limit)


def tokens(names=("t",), audience="a"):
    return {"iam": {"tokens": {name: {"audience": audience, "tokenType": "JWT-SVID"} for name in names}}}


@cases(
    {
        "tokens": (5, lambda n: tokens(map(str, range(n)))),
        "token's name": (1024, lambda n: tokens(["t" * n])),
        "audience": (1024, lambda n: tokens(audience="a" * n)),
        "HTTPS ports": (128, lambda n: {"network": {"httpsPorts": list(range(1, n + 1))}}),
        "variable": (131070, lambda n: {"envVars": {"A": "v" * (n - 1)}}),
    }
)
def test_create(server, limit, build):
    with Box(server, **build(limit)) as box:
        assert box.output("echo up") == "up"
    assert server.api("POST", "/v2/sandboxes", {"templateID": "base", **build(limit + 1)}).status == 400


@cases(
    {
        "metrics": (100, lambda n: "/sandboxes/metrics?sandbox_ids=" + ",".join(map(str, range(n)))),
        "log": (1000, lambda n: f"/v2{{}}/logs?limit={n}"),
        "query": (256, lambda n: "/v2/sandboxes?" + "&".join(["state=running"] * n)),
    }
)
def test_query(server, shared, limit, build):
    assert_bound(lambda size: server.api("GET", build(size).format(shared.path)), limit)


def test_forks_at_once(shared):
    assert refusal(shared.post("fork", count=101)) == (400, "'count' must be a whole number from 1 to 100")


def test_nesting_of_json(server):
    def refused(depth):
        body = b'{"templateID": %b%b}' % (b"[" * (depth - 1), b"]" * (depth - 1))
        return refusal(server.api("POST", "/v2/sandboxes", body, JSON))[1]

    assert refused(2048) == "'templateID' must be a string"
    assert "maximum parsing depth" in refused(2049)


def test_metadata_of_a_secret(server):
    def create(size):
        metadata = {str(key): "v" * 909 for key in range(8)} | {"8": "v" * (size - 8 * 910 - 1)}
        reply = server.api("POST", "/secrets", {"name": "bounded", "value": "v", "metadata": metadata})
        server.api("DELETE", "/secrets/bounded")
        return reply

    assert_bound(create, 8192)


def test_builds():
    with Server() as server:

        def request(tags=1):
            return server.api("POST", "/v3/templates", {"name": "t", "tags": [f"t{i}" for i in range(tags)]})

        def start(steps):
            path = "/v2/templates/{templateID}/builds/{buildID}".format(**expect(request(), 202))
            return refusal(server.api("POST", path, {"fromTemplate": "base", "steps": steps}))

        assert_bound(request, 100)
        assert start([{"type": "RUN", "args": ["true"]}] * 1001) == (400, "a build can have 1000 steps")
        assert start([{"type": "ENV", "args": ["A", "b"] * 513}])[0] == 400
        settles(lambda: len(query(server, "SELECT id FROM builds WHERE finished_at > 0")), 2)
        assert [request().status for _ in range(256)] == [202] * 255 + [429]


def test_size_of_an_rpc_message(shared):
    assert shared.request("POST", "/process.Process/List", b"{}".ljust(32 * MIB), JSON).status == 200
    request = head("POST", "/process.Process/List", {**shared.headers, **JSON, "Content-Length": 32 * MIB + 1})
    with Connection(shared.server, request) as connection:
        assert connection.reply().status == 413


def test_values_in_an_rpc_message(shared):
    def failure(values):
        message = {"process": {"cmd": "true", "args": [""] * (values - 4), "cwd": "/absent"}}
        with shared.stream("Start", message) as connection:
            return next(connection.frames())[1]["error"]

    assert "/absent" in failure(499_999)["message"]
    assert failure(500_000) == {"code": "resource_exhausted", "message": "the message has more than 500000 values"}
    assert shared.call("List", {}).status == 200


def test_a_command_gets_each_of_many_arguments_and_variables(shared):
    message = shell('test "$# ${49999} $V4999" = "49999 49999 4999"')
    message["process"]["args"] += map(str, range(50_000))
    message["process"]["envs"] = {f"V{i}": str(i) for i in range(5000)}
    with shared.stream("Start", message) as connection:
        assert list(connection.frames())[-2][1]["event"]["end"]["status"] == "exit status 0"


@pytest.mark.heavy
@pytest.mark.parametrize(("limit", "size"), [(256, 0), (8, 1_000_000)], ids=["count", "output"])
def test_finished_commands_that_await_a_client(box, limit, size):
    def finish(*pids):
        for pid in pids:
            assert box.call("CloseStdin", {"process": {"pid": pid}}).status == 200
        settles(lambda: set(pids) & set(box.pids()), set())

    def is_kept(pid):
        with box.stream("Connect", {"process": {"pid": pid}}) as connection:
            return "error" not in next(connection.frames())[1]

    oldest, *rest = [box.start(f"read; exec head -c {size} /dev/zero") for _ in range(limit + 1)]
    finish(oldest)
    finish(*rest)
    assert not is_kept(oldest) and all(map(is_kept, rest))


@pytest.mark.container_only("a VM has its own kernel's limit")
def test_terminals(shared):
    assert shared.output("for n in $(seq 200); do exec {fd}<>/dev/ptmx || break; done; echo $n") == "129"


def test_metadata_of_a_file(shared):
    def upload(size):
        headers = {**OCTETS, "X-Metadata-K": "v" * (size - len("user.e2b.k"))}
        return shared.request("POST", "/files?path=/dev/shm/f", b"x", headers)

    assert refusal(upload(4097)) == (400, "the metadata is larger than 4096 bytes")
    assert b"larger than" not in upload(4096).body  # Whether so much fits is for the filesystem to say.


def test_headers_of_a_part(shared):
    def upload(size):
        part = b'\r\nContent-Disposition: form-data; name="file"; filename="f"\r\nX: '.ljust(size - 4, b"x")
        body = b"--b%b\r\n\r\ndata\r\n--b--\r\n" % part
        return shared.request("POST", "/files", body, {"Content-Type": "multipart/form-data; boundary=b"})

    assert_bound(upload, 32768)


def test_request_to_join_files(shared):
    body = json.dumps({"source_paths": ["part"], "destination": "whole"}).encode()
    shared.upload("part", b"x")
    assert shared.request("POST", "/files/compose", body.ljust(MIB), JSON).status == 200
    assert shared.request("POST", "/files/compose", body, JSON | {"Content-Length": str(MIB + 1)}).status == 413


def test_query_of_a_signed_url(server, shared):
    shared.upload("signed", b"x")
    url = shared.signed_url("read", "signed") + "&"
    assert server.request("GET", url.ljust(len("/files?") + 8192, "x")).status != 401
    assert server.request("GET", url.ljust(len("/files?") + 8193, "x")).status == 401


def add_files(box, directory, names: range):
    box.python(
        f"import os; os.makedirs({directory!r}, exist_ok=True); os.chdir({directory!r})\n"
        f"for name in {names}: os.mknod(str(name))"
    )


@pytest.mark.heavy
def test_listing_of_a_sandbox(shared):
    directory = "/tmp" + ("/" + "\1" * 250) * 15  # JSON takes six bytes for each, so few entries make a large listing.

    def list_with(names):
        add_files(shared, directory, names)
        return shared.request("POST", "/filesystem.Filesystem/ListDir", {"path": directory})

    assert 63 * MIB < len(list_with(range(2920)).body) <= 64 * MIB
    assert list_with(range(2920, 2960)).json["code"] == "resource_exhausted"


@pytest.mark.heavy
def test_volume(server):
    volume = expect(server.api("POST", "/volumes", {"name": "bounded"}), 201)
    directory = ("/" + "d" * 250) * 15

    def call(method, rest, body=None):
        headers = {"Authorization": f"Bearer {volume['token']}", **JSON}
        return server.request(method, f"/volumecontent/{volume['volumeID']}/{rest}", body, headers)

    with Box(server, volumeMounts=[{"name": "bounded", "path": "/v"}]) as box:
        box.output(f"mkdir -p /v/256{'/d' * 255} /v/258{'/d' * 257}")
        add_files(box, f"/v{directory}", range(8400))
        assert len(call("GET", f"dir?path={directory}").json) == 8400
        add_files(box, f"/v{directory}", range(8400, 8600))
        assert "too large" in call("GET", f"dir?path={directory}").json["message"]
    assert call("DELETE", "path?path=/256").status == 204
    assert "too deep" in call("DELETE", "path?path=/258").json["message"]
    assert_bound(lambda size: call("PATCH", "path?path=/258", b'{"uid": 1}'.ljust(size)), 4096, 413)
    assert server.api("DELETE", f"/volumes/{volume['volumeID']}").status == 204


@cases(
    {
        "bindings": (20, lambda key, n: native.rule({f"h{i}": key for i in range(n)})),
        "header": (256, lambda key, n: native.rule({"h" * n: key})),
        "id": (256, lambda key, n: native.rule({"h": key}) | {"rule_id": "r" * n}),
        "path": (2048, lambda key, n: native.rule({"h": key}, path_prefix="/".ljust(n, "p"))),
    }
)
def test_native_credential_rule(server, limit, build):
    client = Client(server)
    key = native.reference(client, value="v")
    with client.create(network_policy=native.injecting(build(key, limit), default="deny")) as box:
        assert box.state == "running"
    assert native.create(client, network_policy=native.injecting(build(key, limit + 1), default="deny")).status == 400


@pytest.mark.parametrize(("field", "limit"), [("cwd", 4096), ("user", 255)])
def test_native_command(server, field, limit):
    with Client(server).create() as box:
        assert_bound(lambda size: box.call("POST", "/commands", {"command": ["true"], field: "a" * size}), limit)


def test_native_request_id_of_a_reference(server):
    assert_bound(lambda size: native.register(Client(server), value="v", request_id=uuid4().hex.ljust(size, "r")), 1024)


def test_native_description_of_a_template(server):
    client, path = Client(server), "/admin/api/v1/templates"
    assert_bound(lambda size: client.call("POST", path, {"name": f"t{size}", "description": "d" * size}), 4096)
    assert client.call("DELETE", f"{path}/t4096").status < 300
