"""Metrics, readiness and the log; and that nothing of a tenant's own shows in them."""

import base64
import json
import os
import re
import secrets
import signal
import socket
import subprocess
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.blackbox.wire import OCTETS, Box, Connection, alcove, head, refusal, seconds, settles, shell
from tests.harness import ROOT, RUNTIME, Server, wait_for
from tests.native import building, commands
from tests.native.client import Client, expect
from tests.native.network_support import injecting, reference, rule
from tests.native.receiver import Receiver
from tests.native.tenants import UPLOAD_HASH, add_key, add_tenant

METRICS, MANUAL = "/admin/metrics", ROOT / "docs/monitoring.md"
PROMTOOL = ROOT / "build/prometheus/usr/bin/promtool"
PLANTED = f"planted{secrets.token_hex(6)}"


@pytest.fixture(scope="module")
def receiver():
    with Receiver() as running:
        yield running


@pytest.fixture(scope="module")
def watched(receiver):
    """Its sandboxes could ask only a socket of ours for names."""
    with socket.socket(type=socket.SOCK_DGRAM) as resolver:
        resolver.bind(("127.0.0.1", 0))
        settings = {
            "log_level": "debug",
            "log_format": "json",
            "log_requests": True,
            "host": {"max_sandboxes": 50},
            "native": {"login_password": f"{PLANTED}-password"},
            "network": {"open": [receiver.host], "dns_servers": [f"127.0.0.1:{resolver.getsockname()[1]}"]},
        }
        text = "".join(f"{key}: {json.dumps(value)}\n" for key, value in settings.items())
        with Server(text, warm=True) as server:
            yield server


def page(server) -> str:
    reply = Client(server).call("GET", METRICS)
    assert (reply.status, reply.headers.get_content_type()) == (200, "text/plain")
    return reply.body.decode()


def samples(server) -> dict[str, float]:
    lines = (line.rsplit(" ", 1) for line in page(server).splitlines() if not line.startswith("#"))
    return {name.removeprefix("alcove_"): float(value) for name, value in lines}


def records(server) -> list[dict]:
    return [json.loads(line) for line in server.log.read_text().splitlines()]


def test_metrics_need_their_scope(watched):
    def status(key):
        return Client(watched, key).call("GET", METRICS).status

    scraper = add_key(watched, "default", "metrics")["key"]
    assert watched.request("GET", METRICS).status == 401
    assert [status(key) for key in ("wrong", add_key(watched, "default")["key"], scraper)] == [401, 403, 200]
    assert Client(watched, scraper).call("GET", "/v1/sandboxes").status == 403
    assert Client(watched).call("POST", METRICS).status == 405
    for _ in range(20):
        Connection(watched, head("GET", METRICS, Client(watched).authorization)).close(reset=True)
    assert status(scraper) == 200


def test_metrics_follow_what_happens(watched):
    team = {"X-API-Key": add_tenant(watched, "counted", sandboxes=1)}
    before = samples(watched)
    create = ("POST", "/v2/sandboxes", {"templateID": "base", "allow_internet_access": False}, team)
    box = Box.existing(watched, expect(watched.request(*create), 201))
    assert watched.request(*create).status == 429
    box.run("getent ahostsv4 blocked.invalid")
    denials = 'egress_denials_total{protocol="dns"}'
    wait_for(lambda: samples(watched)[denials] > before[denials], "the denial")

    after = samples(watched)
    grown = {name: value - before.get(name, 0) for name, value in after.items()}
    route = 'route="/v2/sandboxes"'
    for name, more in {
        f'requests_total{{api="e2b",{route},status="2xx"}}': 1,
        f'requests_total{{api="e2b",{route},status="429"}}': 1,
        f'request_duration_seconds_bucket{{api="e2b",method="POST",{route},le="+Inf"}}': 2,
        'operation_duration_seconds_count{operation="create"}': 1,
        'operation_failures_total{operation="create"}': 0,
        'admission_refusals_total{reason="quota"}': 1,
        'sandboxes{state="running"}': 1,
        'tenant_usage{tenant="counted",resource="sandboxes"}': 1,
    }.items():
        assert grown[name] == more, name
    assert after['tenant_quota{tenant="counted",resource="sandboxes"}'] == 1
    assert after['operation_duration_seconds_sum{operation="create"}'] > 0
    assert 0 < after["pool_free_bytes"] < after["pool_size_bytes"] and after["host_memory_spare_bytes"] > 0
    version = alcove("--version").stdout.split()[1]
    assert after[f'build_info{{version="{version}",runtime="{RUNTIME}"}}'] == after["ready"] == 1
    expect(watched.request("DELETE", box.path, headers=team), 204)

    def is_served_warm():
        wait_for(lambda: (now := samples(watched))['warm_guests{state="ready"}'] == now["warm_guests_wanted"], "guests")
        Box(watched).kill()
        return samples(watched)['warm_claims_total{result="hit"}'] > 0

    wait_for(is_served_warm, "a create from a warm pool")


def test_what_a_client_sends_makes_no_new_series(watched):
    def send(name, method):
        for path in (f"/{name}", f"/sandboxes/{name}", f"/v1/{name}", f"/v1/sandboxes/{name}"):
            Client(watched).call("GET", path, headers={"X-API-Key": watched.key})
        watched.request(method, f"/{name}")
        page(watched)
        return samples(watched).keys()

    first, second = send("one", "PURGE"), send("two", "MKCOL")
    assert {name for name in second - first if name.startswith("request")} == set()


def test_readiness_says_why_not(watched):
    assert watched.request("GET", "/ready").json == {"status": "ready"}
    assert alcove("drain", "--data-dir", watched.data_dir).returncode == 0
    reply = watched.request("GET", "/ready")
    assert (refusal(reply)[0], reply.json["status"]) == (503, "draining")
    assert (watched.request("GET", "/health").status, samples(watched)["ready"]) == (200, 0)
    assert alcove("drain", "--undo", "--data-dir", watched.data_dir).returncode == 0

    gateway = subprocess.check_output(["pgrep", "-P", str(watched.process.pid), "-x", "alcove-gateway"])
    os.kill(int(gateway), signal.SIGKILL)
    settles(lambda: [samples(watched)[name] for name in ("gateway_losses_total", "gateway_up")], [1, 1])
    assert watched.request("GET", "/ready").status == 200


def test_a_request_is_one_record(watched):
    key = add_key(watched, "default", name="logged")["key"]
    watched.request("GET", "/sandboxes/missing", headers={"X-API-Key": key, "X-Request-Id": "mine-1"})
    made_up = Client(watched, key).call("GET", "/v1/sandboxes").headers["x-request-id"]
    [e2b], [native] = (
        [each for each in records(watched) if each.get("request_id") == id] for id in ("mine-1", made_up)
    )
    assert seconds(e2b.pop("time")) > 0 and e2b.pop("duration_ms") > 0
    assert e2b == {
        **{"level": "info", "message": "request", "request_id": "mine-1", "api": "e2b", "method": "GET"},
        **{"route": "/sandboxes/{id}", "status": 404, "tenant": "default", "key": "logged", "address": "127.0.0.1"},
    }
    assert (native["api"], native["route"], native["status"]) == ("native", "/v1/sandboxes", 200)


@pytest.mark.one_host("it reads the server's log")
def test_by_default_only_the_servers_failures_are_logged_as_text(server):
    server.api("GET", "/v2/sandboxes", headers={"X-Request-Id": "went-well"})
    gone = {"E2b-Sandbox-Id": "0" * 32, "X-Request-Id": "went-well"}
    assert server.request("GET", "/health", headers=gone).status == 502
    assert server.api("POST", "/templates", {}, {"X-Request-Id": "went-badly"}).status == 501
    log = server.log.read_text()
    line = r"^alcove: warning: request request_id=went-badly api=e2b method=POST .*status=501 .* key=initial "
    assert re.search(line, log, re.MULTILINE) and "went-well" not in log


def test_failures_are_not_logged_below_the_level():
    with Server("log_level: error") as server:
        assert server.api("POST", "/templates", {}).status == 501
        assert "warning" not in server.log.read_text()


def test_any_text_makes_valid_json(tmp_path):
    (config := tmp_path / "config.yaml").write_text("log_format: json\nruntime: container\nlisten: 127.0.0.1:0\n")
    (file := tmp_path / os.fsdecode(b'"\\\xff\xc3\xa4')).touch()
    ended = alcove("serve", "--config", config, "--data-dir", file / "data")
    [record] = map(json.loads, ended.stderr.splitlines())
    assert record["level"] == "error" and '/"\\?\xe4' in record["message"]


def plant_through_e2b(server, receiver) -> list[str]:
    """Returns the tokens that it was given."""
    expect(server.api("POST", "/secrets", {"name": "kept", "value": PLANTED}), 201)
    hook = {"name": "n", "url": f"http://{receiver.host}/{PLANTED}", "events": ["sandbox.lifecycle.created"]}
    receiver.statuses[f"/{PLANTED}"] = 500
    hook = expect(server.api("POST", "/events/webhooks", hook | {"signatureSecret": PLANTED}), 201)
    volume = expect(server.api("POST", "/volumes", {"name": "v"}), 201)
    content, bearer = f"/volumecontent/{volume['volumeID']}/file?path=/{PLANTED}", f"Bearer {volume['token']}"
    assert server.request("PUT", content, PLANTED.encode(), OCTETS | {"Authorization": bearer}).status == 201

    rules = {"a.invalid": [{"transform": {"headers": {"K": PLANTED}}}]}
    network = {"allowPublicTraffic": False, "denyOut": ["0.0.0.0/0"], "rules": rules}
    with Box(server, envVars={PLANTED: PLANTED}, metadata={PLANTED: PLANTED}, network=network) as box:
        assert box.output(f"getent ahostsv4 {PLANTED}.invalid; echo ${PLANTED} | tee /dev/stderr") == PLANTED
        wait_for(lambda: any(PLANTED in line for line in box.log("warn")), "the denial")
        for process in ({"cmd": f"/{PLANTED}"}, {**shell(PLANTED)["process"], "cwd": f"/{PLANTED}"}):
            with box.stream("Start", {"process": process}) as connection:
                assert list(connection.frames())
        assert box.upload(f"/tmp/{PLANTED}", PLANTED.encode()).status == 200
        assert box.upload(f"/proc/{PLANTED}/a", PLANTED.encode()).status >= 400
        signed = box.signed_url("read", f"/tmp/{PLANTED}")
        assert server.request("GET", signed).body == PLANTED.encode()
        traffic = {"E2b-Sandbox-Port": "8000", "E2b-Traffic-Access-Token": box.created["trafficAccessToken"]}
        assert box.request("POST", f"/{PLANTED}?{PLANTED}", PLANTED.encode(), traffic).status == 502
        assert [box.post("pause").status, box.post("connect", timeout=60).status] == [204, 201]
    assert server.request("GET", signed).status >= 400
    assert server.api("POST", "/sandboxes", {"templateID": "base", "envVars": {f"{PLANTED}=": PLANTED}}).status == 400
    assert server.api("POST", "/sandboxes", f'{{"envVars": {PLANTED}'.encode()).status == 400
    assert server.request("GET", f"/sandboxes?{PLANTED}", headers={"X-API-Key": PLANTED}).status == 401

    built = expect(server.api("POST", "/v3/templates", {"name": "leaky"}), 202)
    link = urlsplit(expect(server.api("GET", f"/templates/{built['templateID']}/files/{UPLOAD_HASH}"), 201)["url"]).path
    assert server.request("PUT", link, PLANTED.encode(), OCTETS).status == 200
    path = f"/templates/{built['templateID']}/builds/{built['buildID']}"
    steps = [{"type": "ENV", "args": [PLANTED, PLANTED]}, {"type": "RUN", "args": [f"echo {PLANTED}; false"]}]
    expect(server.api("POST", f"/v2{path}", {"fromTemplate": "base", "steps": steps}), 202)
    wait_for(lambda: server.api("GET", f"{path}/status").json["status"] == "error", "the build to fail", 120)
    wait_for(lambda: "failure" in server.api("GET", f"/events/webhooks/{hook['id']}").json, "the webhook to fail")
    signature = parse_qs(urlsplit(signed).query)["signature"][0]
    return [box.token, box.created["trafficAccessToken"], volume["token"], signature[3:15], link[-32:]]


def plant_natively(server) -> list[str]:
    login = expect(server.request("POST", "/auth/v1/sessions", {"password": server.key}), 200)["token"]
    assert server.request("POST", "/auth/v1/sessions", {"password": PLANTED}).status == 401
    key = add_key(server, "default")["key"]
    client = Client(server, key)
    policy = injecting(rule({"K": reference(client, value=PLANTED)}), default="deny")
    with client.create(metadata={PLANTED: PLANTED}, network_policy=policy) as box:
        session = commands.shell(box, f"echo {PLANTED} ${PLANTED}", env={PLANTED: PLANTED})
        assert commands.output(session.read()).split() == [PLANTED.encode()] * 2
        assert commands.command(box, f"/{PLANTED}").refusal()[0] == 404
        data = base64.b64encode(PLANTED.encode()).decode()
        expect(box.call("POST", "/files:write", {"path": f"/tmp/{PLANTED}", "data_base64": data}), 200)
        for path in (f"/proc/{PLANTED}/a", f"/tmp/{PLANTED}/a", f"/sys/{PLANTED}"):
            assert box.call("POST", "/files:write", {"path": path, "data_base64": data}).status >= 400
        assert box.call("POST", "/files:read", {"path": f"/{PLANTED}", "length": 1}).status >= 400
        with commands.shell(box, f"ln -s /proc/$$/mem /tmp/{PLANTED}.broken; echo made; sleep 600").events() as events:
            commands.until(events, b"made")
        broken = box.call("POST", "/files:read", {"path": f"/tmp/{PLANTED}.broken", "length": 1})
        assert broken.status == 500 and PLANTED in broken.json["message"]
        assert box.call("POST", "/commands", {"command": PLANTED}).status >= 400
        port_token = expect(box.call("POST", "/ports/8000/open"), 200)["exposure"]["token"]["value"]
    assert Client(server, PLANTED).call("GET", f"/v1/{PLANTED}").status == 401
    job = building.build(client, building.enter(client), {"run": {"command": f"echo {PLANTED}; false"}})
    assert job["state"] == "failed"
    return [login, key, session.token, port_token, data]


def test_nothing_planted_shows_in_the_log_or_the_metrics(watched, receiver):
    hidden = [PLANTED, watched.key, *plant_through_e2b(watched, receiver), *plant_natively(watched)]
    shown = watched.log.read_text() + page(watched)
    assert [line for line in shown.splitlines() if any(text in line for text in hidden)] == []
    assert {"debug", "info", "warn"} <= {record["level"] for record in records(watched)}
    assert samples(watched)['builds_total{result="failed"}'] == 2


def test_promtool_accepts_the_metrics_and_the_manuals_alerts(watched, tmp_path):
    if not PROMTOOL.exists():
        pytest.skip("scripts/test has not fetched promtool")
    Box(watched).kill()
    text, manual = page(watched), MANUAL.read_text()
    checked = subprocess.run([PROMTOOL, "check", "metrics"], input=text, capture_output=True, text=True)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")
    assert all(re.match(r"(# (HELP|TYPE) )?alcove_", line) for line in text.splitlines())

    (rules := tmp_path / "rules.yaml").write_text(re.search(r"```yaml\n(groups:.*?)```", manual, re.DOTALL)[1])
    subprocess.run([PROMTOOL, "check", "rules", rules], check=True)
    families = set(re.findall(r"^# TYPE alcove_(\w+)", text, re.MULTILINE))
    assert families <= set(re.findall(r"`(\w+)`", manual))
    assert {name.removesuffix("_bucket") for name in re.findall(r"alcove_(\w+)", rules.read_text())} <= families
