"""`alcove bench`: what it counts, what it refuses, and that it leaves no sandbox. Its times are not judged."""

import json
import os
import re
import signal
import socket
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.blackbox.wire import LAST_FRAME, alcove, encode, frame, listed
from tests.harness import ALCOVE, PATIENCE, Server, wait_for

SMALL = ["--count", "3", "--burst", "4", "--rounds", "2"]
SMALLEST = ["--count", "1", "--burst", "1", "--rounds", "1"]
OURS = "metadata=made_by%3Dalcove%2520bench"


def bench(variables, *arguments):
    return alcove("bench", *arguments, env={"PATH": os.environ["PATH"], **variables})


def counts(report):
    return {name: (row["count"], row["failures"]) for name, row in report["rows"].items()}


def test_json_has_every_row(server):
    result = bench(server.env, *SMALL, "--json")
    assert (result.returncode, result.stderr) == (0, "")
    report = json.loads(result.stdout)
    rows = report["rows"]
    assert counts(report) == {
        "create": (3, 0),
        "first_output": (3, 0),
        "first_output_in_burst": (8, 0),
        "in_a_row": (2, 0),
        "at_once": (2, 0),
    }
    assert all(0 < row["median_ms"] <= row["p90_ms"] <= row["p99_ms"] for row in rows.values())
    assert rows["create"]["median_ms"] < rows["first_output"]["median_ms"]
    assert report["burst_ratio"] == pytest.approx(rows["at_once"]["median_ms"] / rows["in_a_row"]["median_ms"], 1e-3)
    assert (report["url"], report["failed"], report["left_behind"]) == (server.url, 0, 0)
    assert listed(server, OURS) == []


def test_the_flag_outranks_the_variables_of_another_service(server):
    other = {name: "http://127.0.0.1:1" for name in ("E2B_API_URL", "E2B_SANDBOX_URL")}
    result = bench({**other, "E2B_API_KEY": server.key}, "--url", f"{server.url}/", *SMALLEST)
    assert (result.returncode, result.stderr) == (0, "")
    titles = re.findall(r"^(.+?) +1 +0(?: +[\d.]+ ms){3}$", result.stdout, re.M)
    assert titles == ["create", "create to first output", "the same, within a burst", "1 in a row", "1 at once"]
    assert re.search(r"^at once / in a row: [\d.]+$", result.stdout, re.M)


def test_sandboxes_are_reached_by_name_and_failures_are_counted_apart():
    with Server("host: {max_sandboxes: 3}", arguments=["--public-url", "https://localhost:0"]) as server:
        variables = {name: server.env[name] for name in ("E2B_API_URL", "E2B_API_KEY", "SSL_CERT_FILE")}
        result = bench(variables, "--count", "1", "--burst", "4", "--rounds", "1", "--json")
        assert listed(server) == []
    report = json.loads(result.stdout)
    assert counts(report) == {
        "create": (1, 0),
        "first_output": (1, 0),
        "first_output_in_burst": (3, 1),
        "in_a_row": (0, 1),
        "at_once": (0, 1),
    }
    assert (report["rows"]["at_once"]["median_ms"], report["burst_ratio"], report["failed"]) == (None, None, 2)
    assert result.returncode == 1
    assert result.stderr.startswith("alcove: error: create: status 429: ")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_a_signal_kills_its_sandboxes(server, number):
    command = [ALCOVE, "bench", "--count", "1", "--burst", "8", "--rounds", "50"]
    with subprocess.Popen(command, env=server.env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        try:
            wait_for(lambda: len(listed(server, OURS)) > 1, "a batch")
        finally:
            process.send_signal(number)
        assert process.communicate(timeout=60 * PATIENCE)[0] == b""
    assert process.returncode == 128 + number
    assert listed(server, OURS) == []


@pytest.mark.parametrize(
    ("variables", "arguments", "message"),
    [({"E2B_API_KEY": "e2b_0"}, [], "create: status 401: "), ({}, ["--template", "no"], "create: status 404: .*'no'")],
    ids=["key", "template"],
)
def test_a_refusal_ends_the_warm_up(server, variables, arguments, message):
    result = bench(server.env | variables, *arguments)
    assert (result.returncode, result.stdout) == (1, "")
    assert re.fullmatch(f"alcove: error: {message}.*\n", result.stderr)


def test_a_closed_port(server):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        for option, step in (("--url", "create"), ("--sandbox-url", "command")):
            result = bench(server.env, option, url)
            assert (result.returncode, result.stdout) == (1, "")
            assert result.stderr.startswith(f"alcove: error: {step}: Failed to connect")
    assert listed(server, OURS) == []


@contextmanager
def wrong_envd(body):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as service:
        threading.Thread(target=service.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{service.server_port}"
        finally:
            service.shutdown()


def stream(*events, last):
    return b"".join(frame({"event": event}) for event in events) + bytes([LAST_FRAME]) + frame(last)[1:]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            stream({"data": {"stdout": encode(b"no")}}, {"end": {}}, last={}),
            "its output is not what it was told to print",
        ),
        (stream({"end": {"exitCode": 127}}, last={}), "it exited with status 127"),
        (stream(last={"error": {"code": "internal", "message": "no shell"}}), "no shell"),
        (b"<html>Welcome</html>", "its stream has no proper end"),
    ],
    ids=["output", "status", "error", "html"],
)
def test_a_command_is_checked(server, body, message):
    with wrong_envd(body) as url:
        result = bench(server.env, "--sandbox-url", url)
    assert (result.returncode, result.stdout, result.stderr) == (1, "", f"alcove: error: command: {message}\n")
    assert listed(server, OURS) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "name the service to measure, with --url or E2B_API_URL"),
        (["--url", "localhost:1"], "the API's URL must begin with http:// or https://, and have no user or query"),
        (["--url", "http://127.0.0.1:1"], "set E2B_API_KEY to a key of that service"),
        (["--count", "0"], "--count must be a number from 1 to 100000"),
        (["--burst", "many"], "--burst must be a number from 1 to 1000"),
        (["--rounds"], "--rounds needs a value"),
        (["--data-dir", "/"], "'bench' takes no --data-dir"),
    ],
    ids=str,
)
def test_usage_error(arguments, message):
    result = bench({"E2B_DOMAIN": "localhost:1"}, *arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr == f"alcove: error: {message}; see 'alcove bench --help'\n"
