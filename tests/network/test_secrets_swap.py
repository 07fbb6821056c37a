"""Placeholders that the sandbox types itself, as an agent does into a login form."""

import json
from email import message_from_bytes, policy
from urllib.parse import parse_qsl

import pytest
from e2b import Secret

from tests.lab import plan
from tests.network.probe import head
from tests.network.secret_support import HOST, OTHER_HOST, Caller, make_secret, rule, trail

URL = f"https://{HOST}/login"
AWKWARD = 'a&b=c+d %41"\\/\r\n\t--é😀${e2b.secrets.x}'
JSON = "Content-Type: application/json; charset=utf-8"


@pytest.fixture(scope="module")
def password(server):
    return Secret.fill(make_secret(server, AWKWARD, randomized=True))


@pytest.fixture(scope="module")
def user(server):
    return Secret.fill(make_secret(server, "ann"))


@pytest.fixture(scope="module")
def caller(lab, server, user, password):
    rules = {HOST: rule(**{"Alcove-Swap": f"{user} {password}"}), OTHER_HOST: rule(Key=user)}
    with Caller(lab, server, network={"rules": rules}) as made:
        yield made


@pytest.mark.parametrize("framing", [[], ["-H", "Transfer-Encoding: chunked"], ["-H", "Expect: 100-continue"]])
def test_a_form_is_filled_in(caller, user, password, framing):
    fields = ["--data-urlencode", f"password={password}", "-d", f"user=<{user}>&rest=a%2Bb+c"]
    request = caller.send(URL, *fields, *framing)
    assert parse_qsl(request.body.decode()) == [("password", AWKWARD), ("user", "<ann>"), ("rest", "a+b c")]
    assert "alcove-swap" not in request.headers


def test_json_is_filled_in(caller, user, password):
    request = caller.send(URL, "-H", JSON, "-d", json.dumps({"login": [{"as": f"{user}:{password}"}], "n": 1.5}))
    assert json.loads(request.body) == {"login": [{"as": f"ann:{AWKWARD}"}], "n": 1.5}


def test_multipart_is_filled_in_and_its_files_are_kept(caller, password):
    picture = bytes(range(256)) * 64
    caller.sandbox.files.write("/tmp/picture", picture)
    request = caller.send(URL, "-F", "picture=@/tmp/picture", "--form-string", f"password={password}")
    head = f"Content-Type: {request.headers['content-type']}\r\n\r\n".encode()
    parts = message_from_bytes(head + request.body, policy=policy.HTTP).iter_parts()
    assert [part.get_payload(decode=True) for part in parts] == [picture, AWKWARD.encode()]


def test_a_header_is_filled_in_if_the_value_fits(caller, user, password):
    assert caller.key(URL, "-H", f"Key: Bearer {user}") == "Bearer ann"
    assert caller.key(URL, "-H", f"Key: {password}") == 403


@pytest.mark.parametrize("url", [f"https://{OTHER_HOST}/", "https://www.example.com/", f"http://{HOST}/"])
def test_nothing_is_swapped_for_a_host_that_did_not_opt_in(caller, user, url):
    request = caller.send(url, "-H", f"Alcove-Swap: {user}", "-H", f"X-Token: {user}", "-d", f"user={user}")
    assert (request.headers["x-token"], request.body.decode()) == (user, f"user={user}")


def test_nothing_else_is_swapped(server, caller, user):
    secret = make_secret(server, "not listed")
    body = json.dumps([Secret.fill(secret)])
    assert caller.send(URL, "-H", JSON, "-d", body).body.decode() == body
    assert [entry["event"] for entry in trail(server, secret)] == ["created"]
    assert caller.send(URL, "-H", "Content-Type: text/csv", "-d", user).body.decode() == user
    assert caller.send(URL, "-H", f"Origin: {user}").headers["origin"] == user
    assert caller.send(URL, "-H", f"Idempotency-Key: {user}").headers["idempotency-key"] == user
    assert caller.send(f"{URL}?q={user}", "--globoff").target == f"/login?q={user}"


def test_a_basic_login_and_json_sent_as_text_are_filled_in(caller, user):
    request = caller.send(URL, "-u", f"{user}:x", "-H", "Content-Type: text/plain", "-d", json.dumps([user]))
    assert (request.headers["authorization"], request.body) == ("Basic YW5uOng=", b'["ann"]')


def test_swapping_can_be_kept_to_a_path(lab, server, user):
    with Caller(lab, server, network={"rules": {HOST: rule(**{"Alcove-Swap": f"/login {user}"})}}) as caller:
        assert [caller.send(url, "-d", user).body.decode() for url in (URL, URL + "s")] == ["ann", user]


def test_a_body_over_the_limit_is_not_filled_in(caller, user):
    body = f"user={user}&rest={'x' * 2**20}"
    caller.sandbox.files.write("/tmp/body", body)
    request = caller.send(URL, "--data-binary", "@/tmp/body")
    assert request.body == body.encode()[: 2**20]
    assert caller.send(URL, "--data-binary", "@/tmp/body", "-H", "Transfer-Encoding: chunked") == 413


def test_limits_once_filled_in(lab, server):
    large = Secret.fill(make_secret(server, "v" * 65536))
    with Caller(lab, server, network={"rules": {HOST: rule(**{"Alcove-Swap": large})}}) as caller:
        assert caller.send(URL, "-d", large * 32).headers["content-length"] == str(2 << 20)
        assert caller.send(URL, "-d", large * 32 + "x") == 413
        assert caller.send(URL, "-H", f"Key: {large * 2}") == 400  # From the lab's host, which takes less.
        assert caller.send(URL, "-H", f"Key: {large * 2}x") == 413


def test_bodies_being_filled_at_once(create, user):
    guest = create(network={"rules": {HOST: rule(**{"Alcove-Swap": user})}})
    guest.stay_on_the_line()
    request = head(HOST, "/", [JSON, "Content-Length: 2", "Expect: 100-continue"], "POST")

    def begin():
        flow = guest.flow(HOST, plan.HTTPS, tls=HOST)
        guest.send(flow, request)
        return flow, guest.receive(flow, len("HTTP/1.1 100 Continue\r\n\r\n")).split()[1]

    flows, statuses = zip(*(begin() for _ in range(33)), strict=True)
    assert statuses == (b"100",) * 32 + (b"429",)
    guest.send(flows[0], b"{}")
    assert guest.reply(flows[0])["size"] == 2
    assert begin()[1] == b"100"
