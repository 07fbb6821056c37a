"""The one port: framing, refusals, and clients that vanish."""

import hashlib
import json
import socket

import pytest

from tests.blackbox.wire import (
    CHUNKED,
    GIB,
    MIB,
    OCTETS,
    Box,
    Connection,
    chunk,
    create_request,
    descriptors,
    head,
    idle_usage,
    listed,
    refusal,
    settles,
    shell,
    usage,
)

HUGE = {"Content-Length": 100 * GIB}
TOO_LARGE = (413, "the body is larger than 1048576 bytes")


def test_health_needs_no_key(server):
    reply = server.request("GET", "/health")
    assert (reply.status, reply.json) == (200, {"status": "ok"})


def test_health_with_a_sandbox_id_is_the_sandboxes(server, box):
    assert server.request("GET", "/health", headers=box.routing).status == 204
    box.kill()
    reply = server.request("GET", "/health", headers=box.routing)
    assert (reply.status, reply.json) == (
        502,
        {"sandboxId": box.id, "message": "The sandbox was not found", "code": 502},
    )


@pytest.mark.parametrize(
    "framing", [HUGE, CHUNKED, {**HUGE, "Expect": "100-continue"}], ids=["counted", "chunked", "expect"]
)
def test_credentials_are_judged_before_the_body(server, box, framing):
    hint = "; 'alcove env' prints this server's"
    invalid = "invalid API key; it may have been revoked. The server's operator can get one from 'alcove key'"
    with Box(server) as other:
        for path, headers, message in [
            ("/v2/sandboxes", {}, f"the X-API-Key header is missing{hint}"),
            ("/v2/sandboxes", {"X-API-Key": "e2b_" + "0" * 40}, invalid),
            ("/v2/sandboxes", {"X-API-Key": box.token}, invalid),
            ("/process.Process/Start", box.routing, "the X-Access-Token header is missing"),
            (
                "/process.Process/Start",
                {**box.routing, "X-API-Key": server.key},
                "the X-Access-Token header is missing",
            ),
            ("/files?path=a", {**box.routing, "X-Access-Token": other.token}, "invalid access token"),
            ("/files?path=a", box.routing, "missing signature query parameter"),
        ]:
            with Connection(server, head("POST", path, {**headers, **framing})) as connection:
                assert refusal(connection.reply()) == (401, message)
                assert connection.closed_by_server()


def test_refusal_reaches_a_client_that_sends_its_whole_body_first(server):
    assert server.request("POST", "/v2/sandboxes", bytes(32 * MIB)).status == 401


@pytest.mark.parametrize(
    ("request_bytes", "status"),
    [
        pytest.param(b"hello there\r\n\r\n", 400, id="not-http"),
        pytest.param(b"\x16\x03\x01\x02\x00\x01\x00", 400, id="tls"),
        pytest.param(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 400, id="http2"),
        pytest.param(b"GET /health HTTP/1.1\r\nno colon\r\n\r\n", 400, id="header"),
        pytest.param(head("POST", "/sandboxes", {"Content-Length": -1}), 400, id="negative-length"),
        pytest.param(head("POST", "/sandboxes", {"Content-Length": 1 << 63}), 400, id="vast-length"),
        pytest.param(head("POST", "/sandboxes", {"Content-Length": 2, "content-length": 3}), 400, id="two-lengths"),
        pytest.param(head("POST", "/sandboxes", {"Content-Length": 2, **CHUNKED}), 400, id="length-and-chunks"),
        pytest.param(head("POST", "/sandboxes", {"Transfer-Encoding": "gzip"}), 400, id="encoding"),
        pytest.param(head("POST", "/sandboxes", {"Transfer-Encoding": "chunked, chunked"}), 400, id="chunked-twice"),
        pytest.param(head("POST", "/sandboxes", {**CHUNKED, "transfer-encoding": "chunked"}), 400, id="two-encodings"),
        pytest.param(head("POST", "/sandboxes", {"Content-Length": "+2"}), 400, id="signed-length"),
        pytest.param(head("POST", "/sandboxes", {"Content-Length": "2, 2"}), 400, id="listed-length"),
        pytest.param(head("POST", "/sandboxes", {"Content-Length ": 2}), 400, id="space-before-colon"),
        pytest.param(head("POST", "/sandboxes", {"X-A": "a\nContent-Length: 2"}), 400, id="bare-line-feed"),
        pytest.param(head("POST", "/sandboxes", {"X-A": "a\rContent-Length: 2"}), 400, id="bare-return"),
        pytest.param(b"POST /sandboxes HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n", 400, id="chunks-in-1.0"),
        pytest.param(head("GET", "/health", {"X-Long": "a" * 70_000}), 431, id="long-header"),
        pytest.param(head("GET", "/" + "a" * 70_000), 431, id="long-path"),
        pytest.param(head("GET", "/health", {f"X-{n}": n for n in range(200)}), 431, id="many-headers"),
    ],
)
def test_bad_head(server, request_bytes, status):
    with Connection(server, request_bytes) as connection:
        assert refusal(connection.reply())[0] == status
        assert connection.closed_by_server()


@pytest.mark.parametrize(
    "headers", [{"X-Long": "a" * 60_000}, {f"X-{n}": "a" for n in range(97)}], ids=["long-header", "many-headers"]
)
def test_head_within_the_limits_is_served(server, box, headers):
    assert server.api("GET", box.path, headers=headers).status == 200
    assert server.request("GET", "/health", headers={"E2b-Sandbox-Id": box.id, **headers}).status == 204


@pytest.mark.parametrize(
    ("target", "header"),
    [
        (b"/sandboxes", b"X-A: \xff\t\x80"),
        (b"/sandboxes", b"X-A:"),
        (b"/sandboxes", b"X-A: a\r\n folded"),
        (b"/sandboxes", b"Host: b:c:["),
        (b"/sandboxes", b"Upgrade: h2c\r\nConnection: Upgrade"),
        (b"/sandboxes", b"Expect: a-miracle"),
        (b"/sandboxes/\xff", b"X-A: a"),
        (b"/sandboxes/..", b"X-A: a"),
        (b"/sandboxes/%00%zz", b"X-A: a"),
        (b"/sandboxes/a\tb", b"X-A: a"),
        (b"/sandboxes?%ff=%00", b"X-A: a"),
    ],
)
def test_odd_request_is_still_answered_in_json(server, target, header):
    request = b"GET %b HTTP/1.1\r\nX-API-Key: %b\r\n%b\r\n\r\n" % (target, server.key.encode(), header)
    with Connection(server, request) as connection:
        reply = connection.reply()
    assert isinstance(reply.json, list) if reply.status == 200 else refusal(reply)[0] in (400, 404)


def test_one_header_too_many(server):
    headers = {f"X-{n}": "a" for n in range(98)}  # With Host, Accept-Encoding and the key: 101.
    assert refusal(server.api("GET", "/sandboxes", headers=headers)) == (431, "more than 100 headers")


def test_malformed_chunk(server):
    with Connection(server, head("POST", "/sandboxes", {"X-API-Key": server.key, **CHUNKED}) + b"zz\r\n") as connection:
        assert refusal(connection.reply())[0] == 400


@pytest.mark.parametrize(
    "framing", [b"2;" + b"x" * 65536, b"2\r\n{}\r\n0\r\nX: " + b"x" * 65536], ids=["extension", "trailer"]
)
def test_chunk_framing_has_a_limit(server, framing):
    with Connection(server, head("POST", "/sandboxes", {"X-API-Key": server.key, **CHUNKED}) + framing) as connection:
        assert refusal(connection.reply()) == (400, "a chunk's extensions, or the trailers, are larger than 64 KiB")


def test_counted_body_over_the_limit(server):
    with Connection(server, head("POST", "/sandboxes", {"X-API-Key": server.key, "Content-Length": MIB + 1})) as client:
        assert refusal(client.reply()) == TOO_LARGE


def test_chunked_body_over_the_limit(server):
    with Connection(server, head("POST", "/sandboxes", {"X-API-Key": server.key, **CHUNKED})) as connection:
        connection.send(chunk(b" " * MIB) + chunk(b" "))
        assert refusal(connection.reply()) == TOO_LARGE


def test_body_at_the_limit(server, box):
    assert server.api("POST", f"{box.path}/timeout", b'{"timeout": 60}'.ljust(MIB)).status == 204


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b'{"templateID": ', "malformed JSON at byte 15"),
        (b'{"templateID": "\xff"}', "malformed JSON at byte 16"),
        (b"{} {}", "malformed JSON at byte 4"),
        (b"[" * 100_000, "malformed JSON"),
        (b"[]", "expected a JSON object"),
        (b'{"templateID": "a\\u0000"}', "JSON strings must not hold NUL characters"),
        (b"", "'templateID' is required"),
    ],
    ids=["cut", "utf8", "two", "deep", "array", "nul", "empty"],
)
def test_malformed_json(server, body, message):
    status, text = refusal(server.api("POST", "/v2/sandboxes", body))
    assert (status, text[: len(message)]) == (400, message)


@pytest.mark.parametrize(
    ("method", "path", "status", "message"),
    [
        ("GET", "/nothing", 404, "no route for GET /nothing"),
        ("GET", "/sandboxes/a/b/c", 404, "no route for GET /sandboxes/a/b/c"),
        ("PUT", "/sandboxes", 405, "no route for PUT /sandboxes"),
        ("GET", "/sandboxes?a=%zz", 400, "malformed query string"),
        ("GET", "/sandboxes?colour=red", 400, "this release of alcove does not support the parameter 'colour'"),
        ("PATCH", "/v2/templates/a", 501, "this release of alcove does not support this route for templates"),
    ],
)
def test_unserved_route(server, method, path, status, message):
    assert refusal(server.api(method, path)) == (status, message)


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"colour": "red"}, "colour"),
        ({"autoResume": {"enabled": False, "after": 5}}, "autoResume.after"),
        ({"network": {"allowIn": []}}, "network.allowIn"),
        ({"volumeMounts": [{"name": "a", "path": "/a", "ro": True}]}, "volumeMounts.ro"),
    ],
    ids=str,
)
def test_unsupported_field_is_refused_by_name(server, fields, name):
    reply = server.api("POST", "/v2/sandboxes", {"templateID": "base", **fields})
    assert refusal(reply) == (400, f"this release of alcove does not support the field '{name}'")


def test_fields_that_ask_for_nothing_are_accepted(server):
    Box(server, autoPause=False, autoResume={"enabled": False}, network={}, volumeMounts=[], mcp=None).kill()


@pytest.mark.parametrize("pipelined", [False, True], ids=["in-turn", "pipelined"])
def test_one_connection_carries_api_and_sandbox_requests(server, box, pipelined):
    key = {"X-API-Key": server.key}
    exchanges = 3 * [
        (head("GET", box.path, key), 200, box.id.encode()),
        (head("POST", "/files?path=a", {**box.headers, **OCTETS}, b"content"), 200, b"/home/user/a"),
        (head("GET", box.path), 401, b"X-API-Key"),
        (head("GET", "/files?path=a", box.headers), 200, b"content"),
        (head("GET", "/envs", box.routing), 401, b"X-Access-Token"),
        (
            head("POST", f"{box.path}/timeout", key | CHUNKED) + chunk(b'{"time') + chunk(b'out":99}') + chunk(b""),
            204,
            b"",
        ),
        (head("GET", "/health"), 200, b"ok"),
    ]
    with Connection(server, b"".join(request for request, *_ in exchanges) if pipelined else b"") as connection:
        for request, status, part in exchanges:
            connection.send(b"" if pipelined else request)
            reply = connection.reply()
            assert (reply.status, part in reply.body) == (status, True)


def test_request_sent_a_byte_at_a_time(server, box):
    with Connection(server) as connection:
        connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in head("POST", f"{box.path}/timeout", {"X-API-Key": server.key}, b'{"timeout": 60}'):
            connection.send(bytes([byte]))
        assert connection.reply().status == 204


@pytest.mark.parametrize(
    "request_bytes",
    [b"GET /health HTTP/1.0\r\n\r\n", head("GET", "/health", {"Connection": "close"})],
    ids=["1.0", "close"],
)
def test_connection_closes_on_request(server, request_bytes):
    with Connection(server, request_bytes) as connection:
        assert connection.reply().status == 200
        assert connection.closed_by_server()


def test_expect_continue(server, box):
    body = json.dumps({"timeout": 60}).encode()
    expect = {"Expect": "100-continue", "Content-Length": len(body)}
    with Connection(server) as connection:
        for path, headers, status in [
            (f"{box.path}/timeout", {"X-API-Key": server.key}, 204),
            ("/files?path=a", box.headers | OCTETS, 200),
        ]:
            connection.send(head("POST", path, headers | expect))
            assert connection.read_head().status == 100
            connection.send(body)
            assert connection.reply().status == status
    assert box.download("a").body == body


@pytest.mark.parametrize("path", ["/v2/sandboxes", "/process.Process/Start", "/files"])
def test_cors_preflight_needs_no_credential(server, path):
    asked = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization,x-access-token"}
    reply = server.request("OPTIONS", path, headers={"Origin": "https://app.example", **asked})
    allowed = [reply.headers[f"Access-Control-Allow-{name}"] for name in ("Origin", "Methods", "Headers")]
    assert (reply.status, allowed) == (204, ["*", *asked.values()])


def test_cors_on_replies_and_refusals(server, box):
    origin = {"Origin": "https://app.example"}
    for reply in (
        server.api("GET", box.path, headers=origin),
        server.request("GET", box.path, headers=origin),
        box.request("GET", "/envs", headers=origin),
    ):
        assert reply.headers.get_all("Access-Control-Allow-Origin") == ["*"]
        assert reply.headers.get_all("Access-Control-Expose-Headers") == ["*"]


def test_clients_that_vanish_during_a_create_leave_nothing(own_server):
    idle = idle_usage(own_server)
    request = create_request(own_server)
    for turn in range(20):
        Connection(own_server, request[: len(request) * turn // 20]).close(reset=turn % 2)
        with Connection(own_server) as connection:
            # Corked, the request and the hang-up arrive together, so the create cannot win the race.
            connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)
            connection.send(request)
    Box(own_server).kill()
    settles(lambda: (listed(own_server), usage(own_server)), ([], idle))


@pytest.mark.parametrize("reset", [False, True], ids=["close", "reset"])
def test_clients_that_vanish_during_a_transfer_leave_nothing(own_server, reset):
    box = Box(own_server)
    box.output("truncate -s 1G /big; mkdir /watched")

    def held():
        return descriptors(own_server), box.output("ls /proc/1/fd | wc -l")

    # The least of several, since an earlier request's connection may still be closing.
    before = min(held() for _ in range(5))
    form = {"Content-Type": "multipart/form-data; boundary=b"}
    part = b'--b\r\nContent-Disposition: form-data; name="file"; filename="/form"\r\n\r\n'
    connections = [
        Connection(own_server, head("POST", "/files?path=/counted", box.headers | OCTETS | HUGE) + bytes(4 * MIB)),
        Connection(own_server, head("POST", "/files", box.headers | form | CHUNKED) + chunk(part + bytes(4 * MIB))),
        Connection(own_server, head("GET", "/files?path=/big", box.headers)),
        box.stream("WatchDir", {"path": "/watched"}, service="filesystem.Filesystem"),
        box.stream("Start", shell("until [ -e /go ]; do sleep 0.05; done; touch /tmp/survived")),
    ]
    for connection in connections[2:]:
        assert connection.read_head().status == 200

    def present():
        return box.run("ls /counted /form /tmp/survived").stdout.split()

    settles(present, ["/counted", "/form"])
    for connection in connections:
        connection.close(reset)
    settles(present, [])
    box.upload("/go", b"")
    settles(present, ["/tmp/survived"])
    settles(held, before)


def test_client_that_reads_slowly_gets_every_byte(server, box):
    digest = box.output("head -c 32M /dev/urandom | tee /noise | sha256sum").split()[0]
    with Connection(server, head("GET", "/files?path=/noise", box.headers)) as stalled:
        assert hashlib.sha256(box.download("/noise").body).hexdigest() == digest
        assert hashlib.sha256(stalled.reply().body).hexdigest() == digest
