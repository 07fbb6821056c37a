"""Port and protocol sessions."""

import json
import random
import threading
from pathlib import Path

import pytest
from websockets.exceptions import ConnectionClosed

from tests.native.client import Client, expect
from tests.native.commands import Session, command, problem, until


@pytest.fixture(scope="module")
def box(server):
    with Client(server).create() as created:
        with command(created, "python3", "-c", Path(__file__).with_name("proxied_app.py").read_text()).events() as app:
            until(app, b"up")
        yield created


def port(box, number=8000, protocol="http") -> Session:
    route = "/protocol-sessions" if protocol == "cdp" else "/port-sessions"
    return Session(box, route, {"port": number, "protocol": protocol})


def fetch(session, suffix="", method="GET", body=None, **headers):
    return session.server.request(method, session.url + suffix, body, session.authorization | headers)


def test_a_request_reaches_the_port_without_our_credentials(box, server):
    session = port(box)
    reply = fetch(session, "/a%2Fb/c:d?x=1", "PUT", b"x" * 3_000_000, **{"X-API-Key": server.key, "x-own": "kept"})
    seen = expect(reply, 200)
    assert (seen["method"], seen["path"], seen["body"]) == ("PUT", "/a%2Fb/c:d?x=1", "x" * 3_000_000)
    assert (seen["headers"]["Host"], seen["headers"]["x-own"]) == ("localhost:8000", "kept")
    assert session.token not in str(seen) and server.key not in str(seen)
    policy = reply.headers["Content-Security-Policy"]
    assert policy.startswith("sandbox") and "allow-same-origin" not in policy
    assert fetch(session).json["path"] == fetch(session, "/").json["path"] == "/"
    assert session.get()["state"] == "open"


def test_refusals(box, server):
    session = port(box)
    assert problem(server.request("GET", session.url))[0] == 401
    assert problem(server.request("GET", session.url, headers=port(box).authorization))[0] == 401
    assert problem(fetch(session, "/silence"))[:2] == problem(fetch(port(box, 8009)))[:2] == (502, "upstream_error")
    assert session.refusal()[0] == 400


@pytest.mark.parametrize("others", [[], ["chat", "talk"]])
def test_a_websocket_passes_without_the_token_until_it_is_revoked(box, others):
    session = port(box)
    with session.connect("/live", authorized=False, subprotocols=[session.token, *others]) as socket:
        seen = json.loads(socket.recv(60))
        assert seen["path"] == "/live" and session.token not in str(seen)
        assert seen["headers"].get("Sec-WebSocket-Protocol", "") == ", ".join(others)
        assert socket.subprotocol == [*others, session.token][0]
        session.revoke()
        with pytest.raises(ConnectionClosed):
            socket.recv(60)
    assert problem(fetch(session))[0] == 401


def test_tcp_travels_in_binary_frames(box):
    data = random.Random(2).randbytes(4 << 20)
    with port(box, 8001, "tcp").connect() as socket:

        def send():
            for start in range(0, len(data), 70_000):
                socket.send(data[start : start + 70_000])

        threading.Thread(target=send, daemon=True).start()
        echoed = bytearray()
        while len(echoed) < len(data):
            echoed += socket.recv(60)
        assert echoed == data
        socket.send(b"quit")
        assert not list(socket) and socket.close_code == 1000


def test_a_browsers_own_addresses_lead_through_the_proxy(box, server):
    session = port(box, protocol="cdp")
    address = f"{server.url.replace('http', 'ws', 1)}{session.url}/devtools/browser/1"
    assert fetch(session, "/json/version").json == {"webSocketDebuggerUrl": address, "news": "ws"}
    with session.connect("/devtools/browser/1", origin="https://app.test") as socket:
        headers = json.loads(socket.recv(60))["headers"]
    assert headers["Host"] == "localhost:8000" and "Origin" not in headers


def test_an_app_may_have_tokens_of_its_own_in_the_url(box):
    session = port(box)
    assert fetch(session, "/?token=mine").json["path"] == "/?token=mine"
    assert problem(fetch(session, f"/?token=mine&token={session.token}"))[0] == 400


def test_redirects_stay_within_the_proxy(box):
    session = port(box)
    for sent, seen in [
        ("/login?a=1", f"{session.url}/login?a=1"),
        ("http://localhost:8000/login", f"{session.url}/login"),
        (f"{session.url}/login", f"{session.url}/login"),
        ("http://localhost:80001/", "http://localhost:80001/"),
        ("//app.test/", "//app.test/"),
        ("next", "next"),
    ]:
        assert fetch(session, **{"X-Redirect": sent}).headers["Location"] == seen
