"""The parts of envd's protocol that no SDK exercises."""

import base64
import gzip
import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.blackbox.wire import (
    CHUNKED,
    FRAMES,
    LAST_FRAME,
    MIB,
    OCTETS,
    Box,
    Connection,
    chunk,
    collect,
    encode,
    frame,
    head,
    refusal,
    settles,
    shell,
)

DIGITS = b"0123456789"
EARLIER, MODIFIED = "Tue, 31 Dec 2019 00:00:00 GMT", "Wed, 01 Jan 2020 00:00:00 GMT"


@pytest.fixture(scope="module")
def shared(server):
    """For tests that change nothing."""
    with Box(server, envVars={"A": "1"}, cpuCount=1, memoryMB=256) as box:
        box.upload("/digits.txt", DIGITS)
        box.output(f"touch -d '{MODIFIED}' /digits.txt")
        yield box


@pytest.mark.parametrize(
    ("headers", "status", "body", "content_range"),
    [
        ({"Range": "bytes=2-4"}, 206, b"234", "bytes 2-4/10"),
        ({"Range": "bytes=7-"}, 206, b"789", "bytes 7-9/10"),
        ({"Range": "bytes=-2"}, 206, b"89", "bytes 8-9/10"),
        ({"Range": "bytes=-20"}, 206, DIGITS, "bytes 0-9/10"),
        ({"Range": "bytes=9-99"}, 206, b"9", "bytes 9-9/10"),
        ({"Range": "bytes=0-0", "Accept-Encoding": "gzip"}, 206, b"0", "bytes 0-0/10"),
        ({"Range": "bytes=10-"}, 416, None, "bytes */10"),
        ({"Range": "bytes=0-1,4-5"}, 200, DIGITS, None),
        ({"Range": "lines=1-2"}, 200, DIGITS, None),
        ({"Range": "bytes=2-4", "If-Range": MODIFIED}, 206, b"234", "bytes 2-4/10"),
        ({"Range": "bytes=2-4", "If-Range": EARLIER}, 200, DIGITS, None),
        ({"If-Modified-Since": MODIFIED}, 304, b"", None),
        ({"If-Modified-Since": EARLIER}, 200, DIGITS, None),
        ({"If-Modified-Since": "soon"}, 200, DIGITS, None),
        ({"If-Unmodified-Since": MODIFIED}, 200, DIGITS, None),
        ({"If-Unmodified-Since": EARLIER}, 412, None, None),
    ],
    ids=str,
)
def test_ranges_and_conditions(shared, headers, status, body, content_range):
    reply = shared.download("/digits.txt", headers)
    assert (reply.status, reply.headers["Content-Range"]) == (status, content_range)
    assert refusal(reply) if body is None else reply.body == body


def test_range_far_into_a_large_file(box):
    box.output("truncate -s 5G /large; printf tail >>/large")
    reply = box.download("/large", {"Range": "bytes=-6"})
    assert (reply.body, reply.headers["Content-Range"]) == (b"\0\0tail", "bytes 5368709118-5368709123/5368709124")


def test_head_describes_the_file_and_keeps_the_connection(server, shared):
    with Connection(server, head("HEAD", "/files?path=/digits.txt", shared.headers)) as connection:
        assert dict(connection.read_head().headers) == {
            "Content-Disposition": "inline; filename=digits.txt",
            "Content-Type": "text/plain; charset=utf-8",
            "Content-Length": "10",
            "Last-Modified": MODIFIED,
            "Accept-Ranges": "bytes",
            "Vary": "Accept-Encoding",
            "Content-Security-Policy": "sandbox allow-downloads",
            "X-Content-Type-Options": "nosniff",
            "Cache-Control": "no-store",
        }
        connection.send(head("GET", "/files?path=/digits.txt", {**shared.headers, "Accept-Encoding": "gzip"}))
        assert gzip.decompress(connection.reply().body) == DIGITS


def test_compose(box):
    for name in "abc":
        box.upload(name, name.encode() * 2)
    reply = box.request("POST", "/files/compose", {"source_paths": ["c", "a", "b"], "destination": "new/whole"})
    assert (reply.status, reply.json) == (200, {"name": "whole", "path": "/home/user/new/whole", "type": "file"})
    assert box.download("new/whole").body == b"ccaabb"
    assert box.output("cd /home/user; stat -c '%n %U' * new/*").splitlines() == ["new user", "new/whole user"]


@pytest.mark.parametrize(
    ("sources", "status"), [([], 400), (["a", "absent"], 404), (["a", "/tmp"], 400), (["a", "old"], 400)], ids=str
)
def test_failed_compose_changes_nothing(box, sources, status):
    box.output("cd; rm .[a-z]*; echo a >a; echo old >old", "user")
    message = {"source_paths": sources, "destination": "old"}
    assert refusal(box.request("POST", "/files/compose", message))[0] == status
    assert box.output("cd; grep . $(ls -A)", "user").split() == ["a:a", "old:old"]


def test_envs(shared):
    expected = {"A": "1", "E2B_SANDBOX": "true", "E2B_SANDBOX_ID": shared.id, "E2B_TEMPLATE_ID": "base"}
    expected |= dict.fromkeys(["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"], "/etc/ssl/certs/ca-certificates.crt")
    expected |= {"NODE_EXTRA_CA_CERTS": "/etc/alcove/authorities.crt"}
    assert shared.request("GET", "/envs").json == expected
    assert json.loads(shared.output("curl -s localhost:49983/envs")) == expected


def test_metrics(shared):
    before = int(time.time())
    sample = shared.request("GET", "/metrics").json
    assert " ".join(sample) == "ts cpu_count cpu_used_pct mem_total mem_used mem_cache disk_used disk_total"
    assert (sample["cpu_count"], sample["mem_total"]) == (1, 256 * MIB)
    assert sample["disk_total"] == int(shared.output("df -B1 --output=size / | tail -1"))
    assert before <= sample["ts"] <= time.time()


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("127.0.0.1:49983/health", 204),
        ("127.0.0.1:49983/metrics", 404),
        ("127.0.0.1:49983/files?path=/digits.txt", 404),
        ("--json {} 127.0.0.1:49983/process.Process/List", 404),
        ("--json {} 127.0.0.1:49983/filesystem.Filesystem/Stat", 404),
    ],
)
def test_guest_reaches_only_health_and_envs(shared, arguments, status):
    assert shared.output(f"curl -s -o /dev/null -w '%{{http_code}}' {arguments}") == str(status)


@pytest.mark.parametrize("path", ["/init", "/freeze", "/upgrade", "/process.Process/Absent", "/native/files/stat"])
def test_unknown_route(shared, path):
    assert refusal(shared.request("POST", path, {})) == (404, f"no route for POST {path}")


def test_signed_urls(server, box):
    soon = int(time.time()) + 600
    assert server.request("POST", box.signed_url("write", "a b+é", soon), b"signed", OCTETS).status == 200
    assert server.request("GET", box.signed_url("read", "a b+é")).body == b"signed"
    for url, message in [
        ("/files?path=a", "missing signature query parameter"),
        ("/files?path=a&signature=v1_x&signature_expiration=1", "invalid signature"),
        (box.signed_url("write", "a"), "invalid signature"),
        (box.signed_url("read", "a").replace("path=a", "path=b"), "invalid signature"),
        (box.signed_url("read", "a") + "&username=root", "invalid signature"),
        (box.signed_url("read", "a", 1).replace("expiration=1", f"expiration={soon}"), "invalid signature"),
        (box.signed_url("read", "a", 1), "signature is already expired"),
    ]:
        for headers in ({}, box.routing):
            assert server.request("GET", url, headers=headers).json == {"code": 401, "message": message}


def test_signature_opens_only_files(server, box):
    query = box.signed_url("write", "a").removeprefix("/files")
    for path in ("/files/compose", "/process.Process/List"):
        assert server.request("POST", path + query, {}, box.routing).status == 401


@pytest.mark.parametrize(
    ("script", "end"),
    [
        ("true", {"exited": True, "status": "exit status 0"}),
        ("exit 3", {"exitCode": 3, "exited": True, "status": "exit status 3", "error": "exit status 3"}),
        ("kill -9 $$", {"exitCode": -1, "status": "signal: killed", "error": "signal: killed"}),
    ],
)
def test_end_event(shared, script, end):
    assert shared.run(script).end == end


def test_sigterm_by_tag(box):
    config = {"cmd": "sleep", "args": ["300"]}
    selector = {"process": {"tag": "sleeper"}}
    with box.stream("Start", {"process": config, "tag": "sleeper"}) as connection:
        pid = next(connection.frames())[1]["event"]["start"]["pid"]
    assert box.call("List", {}).json == {"processes": [{"config": config, "pid": pid, "tag": "sleeper"}]}
    assert box.call("SendSignal", {**selector, "signal": "SIGNAL_UNSPECIFIED"}).json["code"] == "unimplemented"
    with box.stream("Connect", selector) as connection:
        frames = connection.frames()
        assert next(frames) == (0, {"event": {"start": {"pid": pid}}})
        assert box.call("SendSignal", {**selector, "signal": "SIGNAL_SIGTERM"}).json == {}
        assert collect(frames).end == {"exitCode": -1, "status": "signal: terminated", "error": "signal: terminated"}
    reply = box.call("SendSignal", {**selector, "signal": "SIGNAL_SIGTERM"})
    assert (reply.status, reply.json) == (404, {"code": "not_found", "message": "process with tag sleeper not found"})


@pytest.mark.parametrize(
    ("field", "kind"), [({}, "pipe"), ({"stdin": True}, "pipe"), ({"stdin": False}, "/dev/null\n")]
)
def test_absent_stdin_means_a_pipe(shared, field, kind):
    with shared.stream("Start", shell("readlink /proc/self/fd/0", **field)) as connection:
        assert collect(connection.frames()).stdout.partition(":")[0] == kind


def test_stream_input_delivers_before_its_end_and_leaves_stdin_open(server, box):
    sender = Connection(server, head("POST", "/process.Process/StreamInput", box.headers | FRAMES | CHUNKED))
    with sender, box.stream("Start", shell("cat")) as receiver:
        frames = receiver.frames()
        selector = {"process": next(frames)[1]["event"]["start"]}
        sender.send(chunk(frame({"start": selector}) + frame({"keepalive": {}})))
        for text in (encode(b"one"), encode(b"two")):
            message = frame({"data": {"input": {"stdin": text}}})
            sender.send(chunk(message[:3]) + chunk(message[3:]))
            assert next(frames) == (0, {"event": {"data": {"stdout": text}}})
        sender.send(chunk(b""))
        assert list(sender.frames()) == [(0, {}), (LAST_FRAME, {})]

        assert box.call("SendInput", {**selector, "input": {"stdin": encode(b"three")}}).status == 200
        assert box.call("CloseStdin", selector).status == 200
        assert collect(frames).stdout == "three"


def test_keepalives(box):
    often = {"Keepalive-Ping-Interval": 1}
    with (
        box.stream("Start", shell("sleep 300"), often) as process,
        box.stream("WatchDir", {"path": "/tmp"}, often, "filesystem.Filesystem") as watch,
    ):
        events, changes = process.frames(), watch.frames()
        assert [list(next(events)[1]["event"]) for _ in range(3)] == [["start"], ["keepalive"], ["keepalive"]]
        assert [next(changes)[1] for _ in range(3)] == [{"start": {}}, {"keepalive": {}}, {"keepalive": {}}]


@pytest.mark.parametrize(
    ("method", "message", "headers", "code"),
    [
        ("Connect", {"process": {"pid": 99999}}, {}, "not_found"),
        ("Connect", {}, {}, "invalid_argument"),
        ("Start", {"process": {"cmd": "true", "cwd": "/absent"}}, {}, "invalid_argument"),
        ("Start", shell("true"), {"Authorization": f"Basic {encode(b'stranger:')}"}, "unauthenticated"),
        ("Start", shell("true"), {"Connect-Timeout-Ms": "soon"}, "invalid_argument"),
        ("Start", b"", {}, "invalid_argument"),
        ("Start", b"\0\0\0\0\1{", {}, "invalid_argument"),
        ("Start", b"\0\0\0\0\x09{}", {}, "invalid_argument"),
        ("Start", b"\0\xff\xff\xff\xff", {}, "resource_exhausted"),
        ("Start", b"\1\0\0\0\2{}", {}, "unimplemented"),
        ("StreamInput", {"data": {"input": {"stdin": "YQ=="}}}, {}, "invalid_argument"),
    ],
    ids=str,
)
def test_stream_fails_with_status_200_and_a_last_frame(shared, method, message, headers, code):
    with shared.stream(method, message, headers) as connection:
        ((flags, last),) = connection.frames()
    assert (flags, last["error"]["code"], set(last["error"])) == (LAST_FRAME, code, {"code", "message"})


def test_deadline_of_connect_ends_the_stream_and_that_of_start_the_process(box):
    pid = box.start("sleep 300")
    for method, message in [("Connect", {"process": {"pid": pid}}), ("Start", shell("sleep 300"))]:
        with box.stream(method, message, {"Connect-Timeout-Ms": "200.0"}) as connection:
            flags, last = list(connection.frames())[-1]
        assert (flags, last["error"]["code"]) == (LAST_FRAME, "deadline_exceeded")
    settles(box.pids, [pid])


def test_unary_call_refuses_other_codecs_and_bad_json(shared):
    def call(body, kind):
        return shared.request("POST", "/process.Process/List", body, {"Content-Type": kind})

    assert call(b"", "application/proto").status == 415
    reply = call(b"{", "application/json")
    assert (reply.status, reply.json["code"]) == (400, "invalid_argument")


def test_client_that_stops_reading_holds_up_no_other(box):
    size = 64 * MIB
    selector = {"process": {"pid": box.start(f"read; head -c {size} /dev/zero")}}
    with box.stream("Connect", selector) as stalled, box.stream("Connect", selector) as eager:
        behind, ahead = stalled.frames(), eager.frames()
        next(behind), next(ahead)
        with ThreadPoolExecutor() as pool:
            result = pool.submit(collect, ahead)
            box.call("SendInput", {**selector, "input": {"stdin": encode(b"\n")}})
            assert len(result.result().stdout) == size
        *data, (flags, last) = behind
    assert (flags, last["error"]["code"]) == (LAST_FRAME, "resource_exhausted")
    assert sum(len(base64.b64decode(message["event"]["data"]["stdout"])) for _, message in data) < size
    assert int(box.output("awk '/VmHWM/ {print $2}' /proc/1/status")) * 1024 < 16 * MIB
