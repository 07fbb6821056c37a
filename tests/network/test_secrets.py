"""Built-in secrets and identity tokens, on their way to the lab's hosts."""

import errno
import os
import signal
from secrets import token_hex

import jwt
import pytest
from e2b import Secret

from tests.harness import wait_for
from tests.lab import Request, plan
from tests.network.secret_support import HOST, OTHER_HOST, Caller, make_secret, rule, trail

KEPT_ALIVE = f"""
import http.client, sys
connection = http.client.HTTPSConnection("{HOST}")
connection.connect()
connection.auto_open = False
for path in sys.stdin:
    connection.request("GET", path.strip())
    reply = connection.getresponse()
    reply.read()
    print(reply.status, flush=True)
"""


@pytest.fixture(scope="module")
def caller(lab, server):
    with Caller(lab, server) as made:
        yield made


def holds(path, text):
    """Skips holes, of which a disk image is mostly made."""
    needle, start = text.encode(), 0
    with path.open("rb") as file:
        while True:
            try:
                start = os.lseek(file.fileno(), start, os.SEEK_DATA)
            except OSError as error:
                assert error.errno == errno.ENXIO
                return False
            end = os.lseek(file.fileno(), start, os.SEEK_HOLE)
            if needle in os.pread(file.fileno(), end - start, start):
                return True
            start = end


def files_holding(directory, text):
    files = (path for path in directory.rglob("*") if path.is_file() and path.name != "pool.img")
    return [path for path in files if path.stat().st_size > 0 and holds(path, text)]


def test_the_host_gets_a_secret_that_is_nowhere_else(lab, monkeypatch):
    monkeypatch.setitem(lab.web.sites, HOST, {"/": b"no echo"})
    value, in_memory, on_disk = token_hex(), token_hex(), token_hex()
    with lab.server("log_level: debug\nsnapshots: {suspend_after_seconds: 0}") as server:
        if "will hold only the disk" in server.log.read_text():
            pytest.skip("needs CRIU")
        caller = Caller(lab, server)
        caller.use(make_secret(server, value))
        sandbox, mark = caller.sandbox, lab.mark()
        # The client lives on into the snapshot, with all that it sent and received.
        client = sandbox.commands.run(f"python -c '{KEPT_ALIVE}' {in_memory}", background=True, stdin=True)
        sandbox.commands.send_stdin(client.pid, "/\n")
        assert next(iter(client))[0].strip() == "200"
        assert [request.headers["key"] for request in lab.since(mark, Request)] == [value]
        client.disconnect()

        sandbox.files.write("/home/user/control", on_disk)
        seen = sandbox.commands.run("env; cat /proc/[0-9]*/{environ,cmdline} || true", user="root").stdout
        assert in_memory in seen and value not in seen
        for path in ("", "/logs"):
            assert value.encode() not in server.api("GET", f"/sandboxes/{sandbox.sandbox_id}{path}").body

        sandbox.pause()
        logs, snapshots = f"/v2/sandboxes/{sandbox.sandbox_id}/logs", server.data_dir / "pool/snapshots"
        wait_for(lambda: b"Snapshot stored" in server.api("GET", logs).body, "the suspend")
        wait_for(lambda: not server.slots() and len(os.listdir(snapshots)) == 1, "the files to settle")
        assert files_holding(snapshots, in_memory) and files_holding(snapshots, on_disk)
        assert files_holding(server.directory, value) == []


def test_a_rule_fills_in_and_replaces_headers_but_never_in_clear_text(server, caller):
    user, password = make_secret(server, "ann"), make_secret(server, "p${e2b.secrets.x}ß", randomized=True)
    caller.set_rules({"*.example.com": rule(Key=f"Pair ${{e2b.secrets.{user.name.upper()}}}:{Secret.fill(password)}")})
    assert caller.key(f"https://{HOST}/", "-H", "key: the guest's") == "Pair ann:p${e2b.secrets.x}ß"
    assert caller.key(f"http://{HOST}/") is None
    assert caller.key(f"https://{OTHER_HOST}/") is None


def test_a_use_is_in_the_audit_log(server, caller):
    secret = make_secret(server, "value")
    caller.use(secret)
    assert caller.key(f"https://{HOST}/") == "value"
    path, bearer = f"/admin/api/v1/audit-events?kind=secret&target={secret.name}", f"Bearer {server.key}"
    (use,) = wait_for(lambda: server.request("GET", path, headers={"Authorization": bearer}).json["events"], "the use")
    assert (use["actor_email"], use["action"]) == (f"sandbox {caller.sandbox.sandbox_id}", "used")
    assert use["detail"] == f"version 1 for {HOST}:443, 1 time"


def test_a_websocket_opens_with_the_secret(server, caller):
    caller.use(make_secret(server, "value"))
    mark = caller.lab.mark()
    opening = "-H 'Connection: Upgrade' -H 'Upgrade: websocket' -H 'Sec-WebSocket-Version: 13'"
    client = caller.sandbox.commands.run(
        f"curl -sN -D - {opening} -H 'Sec-WebSocket-Key: {'A' * 22}==' https://{HOST}/ws", background=True
    )
    assert next(iter(client))[0].startswith("HTTP/1.1 101")
    assert [request.headers["key"] for request in caller.lab.since(mark, Request)] == ["value"]
    client.kill()


def test_a_secret_goes_to_no_impostor(server, caller):
    impostors = ["untrusted.test", "misnamed.test", "expired.test"]
    caller.use(make_secret(server, "value"), [HOST, *impostors])
    assert caller.key(f"https://{HOST}/", "-H", "Host: neighbour.test") == 421
    assert caller.key(f"https://{HOST}/", "-X", "TRACE") == 403
    assert [caller.key(f"https://{name}/") for name in impostors] == [502] * 3


def test_the_scope_holds_whatever_the_rules_say(server, caller):
    secret = make_secret(server, "value", hosts=f"{HOST}:443", rate_per_minute=2)
    caller.use(secret, [HOST, OTHER_HOST])
    assert caller.key(f"https://{OTHER_HOST}/") == caller.key(f"https://{HOST}:{plan.OTHER_HTTPS}/") == 403
    assert [caller.key() for _ in range(3)] == ["value", "value", 429]
    Secret.update(secret.name, "value", {"alcove.expires_at": "1970-01-01T00:00:00Z"})
    assert caller.key() == 403
    Secret.update(secret.name, "renewed", {"alcove.expires_at": "2999-01-01T00:00:00Z"})
    assert caller.key() == "renewed"
    Secret.destroy(secret.name)

    entries = trail(server, secret)
    assert [(entry["event"], entry.get("host"), entry.get("reason")) for entry in entries] == [
        ("created", None, None),
        ("refused", OTHER_HOST, "it is not for this host"),
        ("refused", HOST, "it is not for this host"),
        *[("used", HOST, None)] * 2,
        ("refused", HOST, "it is over its rate"),
        ("updated", None, None),
        ("refused", HOST, "it has expired"),
        ("updated", None, None),
        ("used", HOST, None),
        ("deleted", None, None),
    ]
    assert {entry["sandboxID"] for entry in entries if "host" in entry} == {caller.sandbox.sandbox_id}


def test_what_cannot_be_filled_in_is_not_sent(server, caller):
    for name in ("never-made", make_secret(server, "value", randomized=True).name):
        caller.use(name)
        assert caller.key() == 403
    caller.use(make_secret(server, "one\r\nInjected: two"))
    assert caller.key() == 403


def test_a_change_holds_from_the_next_request_of_a_connection(lab, server, caller):
    secret, mark = make_secret(server, "first"), lab.mark()
    caller.use(secret)
    client = caller.sandbox.commands.run(f"python -c '{KEPT_ALIVE}'", background=True, stdin=True)
    output = (stdout.strip() for stdout, _, _ in client if stdout and stdout.strip())

    def status():
        caller.sandbox.commands.send_stdin(client.pid, "/\n")
        return next(output)

    assert status() == "200"
    Secret.update(secret.name, "second")
    assert status() == "200"
    Secret.destroy(secret.name)
    assert status() == "403"
    assert [request.headers["key"] for request in lab.since(mark, Request)] == ["first", "second"]
    client.kill()


def test_secrets_outlast_a_crash_a_lost_key_and_a_pause(lab):
    with lab.server() as server, Caller(lab, server) as caller:
        secret, keys = make_secret(server, "value"), server.request("GET", "/.well-known/jwks.json").json
        caller.use(secret)
        key, aside = server.data_dir / "secrets/key", server.directory / "key"
        server.stop(signal.SIGKILL)
        key.rename(aside)
        server.start()
        assert caller.key() == 503

        assert server.stop() == 0  # With that refusal still on its way to the audit log.
        aside.rename(key)
        server.start()
        assert caller.key() == "value"
        caller.sandbox.pause()
        caller.sandbox.connect()
        assert caller.key() == "value"
        assert [entry["event"] for entry in trail(server, secret)] == ["created", "refused", "used", "used"]
        assert server.request("GET", "/.well-known/jwks.json").json == keys


def test_a_sandbox_and_its_fork_each_prove_who_they_are(lab, server):
    secret = make_secret(server, "value")
    network = {"rules": {HOST: rule(Key=Secret.fill(secret), Token="${e2b.identity.tokens.api}")}}
    iam = {"tokens": {"api": Secret.iam_token(audience="https://api.example.com/é", token_type="JWT-SVID")}}
    issuer = server.request("GET", "/.well-known/openid-configuration").json
    keys = jwt.PyJWKClient(issuer["jwks_uri"])

    with (
        Caller(lab, server, network=network, iam=iam) as parent,
        Caller(lab, server, parent.sandbox.fork(timeout=3600)[0]) as child,
    ):
        for caller in (parent, child):
            headers = caller.send().headers
            claims = jwt.decode(
                headers["token"],
                keys.get_signing_key_from_jwt(headers["token"]),
                algorithms=issuer["id_token_signing_alg_values_supported"],
                audience="https://api.example.com/é",
                issuer=server.url,
            )
            assert claims["sub"].startswith("spiffe://127.0.0.1/tenant/")
            assert claims["sub"].endswith(f"/sandbox/{caller.sandbox.sandbox_id}")
            assert (claims["exp"] - claims["iat"], headers["key"]) == (300, "value")
            assert trail(server, secret)[-1]["sandboxID"] == caller.sandbox.sandbox_id
