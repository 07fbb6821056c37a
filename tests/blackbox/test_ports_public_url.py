"""--public-url on the loopback: names, certificates, and the variables that lead clients to both."""

import json
import os
import shlex
import signal
import socket
import ssl
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import trustme

from tests.blackbox.ports_support import Site
from tests.blackbox.wire import MIB, Connection, alcove, head, refusal
from tests.harness import Server, wait_for

SYSTEM_BUNDLE = Path("/etc/ssl/certs/ca-certificates.crt")
NAMES = ("localhost", "*.alcove.localhost")
LOCAL = ["--public-url", "https://localhost:0"]


@pytest.fixture(scope="module")
def secure():
    with Server(arguments=LOCAL, listen=False) as running:
        yield running


class Operator:
    """Has a certificate authority, and the files that a config names."""

    def __init__(self, directory: Path) -> None:
        self.authority = trustme.CA()
        self.certificate, self.key, self.root = directory / "leaf.pem", directory / "leaf.key", directory / "root.pem"
        self.authority.cert_pem.write_to_path(self.root)
        self.settings = f"tls: {{certificate: {self.certificate}, key: {self.key}}}\n"

    def install(self, *names: str, **times: datetime) -> bytes:
        leaf = self.authority.issue_cert(*(names or NAMES), **times)
        leaf.cert_chain_pems[0].write_to_path(self.certificate)
        leaf.private_key_pem.write_to_path(self.key)
        return ssl.PEM_cert_to_DER_cert(self.certificate.read_text())


@pytest.fixture
def operator(tmp_path):
    return Operator(tmp_path)


def handshake(server: Server, authorities, name: str = "localhost") -> ssl.SSLSocket:
    context = ssl.create_default_context(cafile=authorities)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    context.set_alpn_protocols(["h2", "http/1.1"])
    return context.wrap_socket(socket.create_connection(("127.0.0.1", server.port)), server_hostname=name)


def certificates(path) -> set[bytes]:
    return set(ssl.create_default_context(cafile=path).get_ca_certs(binary_form=True))


def test_anyone_can_open_a_preview_with_the_exported_variables(secure):
    assert secure.url == secure.env["E2B_SANDBOX_URL"] == f"https://localhost:{secure.port}"
    assert secure.env["E2B_DOMAIN"] == f"alcove.localhost:{secure.port}"
    with Site(secure) as site:
        site.serve()

        def curl(path):
            command = ["curl", "-sSf", f"https://{site.host()}{path}"]
            return subprocess.run(command, env=secure.env, user="nobody", capture_output=True, check=True).stdout

        assert json.loads(curl("/"))["headers"]["x-forwarded-proto"] == "https"
        assert curl("/large/32") == b"".join(bytes([index]) * MIB for index in range(32))


@pytest.mark.parametrize("name", ["localhost", "api.alcove.localhost", "80-a.alcove.localhost"])
def test_the_generated_certificate_satisfies_a_strict_client(secure, name):
    with handshake(secure, secure.env["SSL_CERT_FILE"], name) as connection:
        assert connection.selected_alpn_protocol() == "http/1.1"


def test_the_bundle_adds_one_authority_and_holds_no_key(secure):
    bundle = Path(secure.env["SSL_CERT_FILE"])
    assert secure.env["NODE_EXTRA_CA_CERTS"] == secure.env["REQUESTS_CA_BUNDLE"] == str(bundle)
    assert certificates(bundle) >= certificates(SYSTEM_BUNDLE) | certificates(bundle.with_name("ca.pem"))
    assert all("PRIVATE" not in file.read_text() for file in bundle.parent.iterdir())
    assert certificates(bundle).isdisjoint(certificates(secure.data_dir / "network" / "authority.pem"))
    assert (secure.data_dir / "tls" / "authority.pem").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("shell", ["dash", "bash"])
def test_a_remote_shell_gets_the_authority_and_keeps_its_own(secure, operator, tmp_path, shell):
    script = alcove("env", "--remote", "--data-dir", secure.data_dir).stdout
    assert script.splitlines()[-1].startswith("export SPACE_API_TOKEN=")
    home = tmp_path / "a home"
    variables = {"PATH": os.environ["PATH"], "HOME": str(home), "NODE_EXTRA_CA_CERTS": str(operator.root)}
    run = f'eval {shlex.quote(script)}; wc -c <"$SSL_CERT_FILE"'
    program = f'{run}; {run}; echo "$SSL_CERT_FILE"; curl -sSf "$E2B_API_URL/health"'
    output = subprocess.check_output([shell, "-euc", program], env=variables, text=True)
    size, size_again, bundle, health = output.splitlines()
    assert (size, health) == (size_again, '{"status":"ok"}')
    assert Path(bundle).is_relative_to(home)
    assert certificates(bundle) >= certificates(SYSTEM_BUNDLE) | certificates(operator.root)


def test_plain_http_gets_an_explanation(secure):
    with Connection(secure, head("GET", "/v2/sandboxes", {"X-API-Key": secure.key})) as connection:
        status, message = refusal(connection.reply())
        assert connection.closed_by_server()
    assert status == 400
    assert message.startswith("this port speaks HTTPS")


@pytest.mark.parametrize("first", [b"", b"\x16", b"\x16\x03\x01\x00\x04junk", b"\x16\x03\x01\xff\xff" + bytes(70000)])
def test_a_broken_handshake_costs_only_its_connection(secure, first):
    Connection(secure, first).close()
    assert secure.request("GET", "/health").status == 200


def test_the_authority_lasts_until_a_reset_and_sighup_still_stops_the_server():
    with Server(arguments=LOCAL, listen=False) as server:
        bundle = Path(server.env["SSL_CERT_FILE"])
        before = bundle.read_text()
        assert server.stop(signal.SIGHUP) == 0
        server.start(SSL_CERT_FILE=str(bundle))
        assert (server.env["SSL_CERT_FILE"], bundle.read_text()) == (str(bundle), before)
        assert server.request("GET", "/health").status == 200
    assert not bundle.parent.exists()


def test_sighup_reloads_the_operators_certificate_unless_it_is_bad(operator):
    first = operator.install()
    with Server(operator.settings, arguments=LOCAL, listen=False) as server:
        assert "SSL_CERT_FILE" not in server.env

        def reload(logged):
            start = len(server.log.read_text())
            server.process.send_signal(signal.SIGHUP)
            wait_for(lambda: logged in server.log.read_text()[start:], logged)
            with handshake(server, operator.root) as connection:
                return connection.getpeercert(binary_form=True)

        with handshake(server, operator.root) as early:
            assert early.getpeercert(binary_form=True) == first
            second = operator.install()
            assert reload("reloaded") == second
            early.sendall(head("GET", "/health"))
            assert early.recv(12) == b"HTTP/1.1 200"

        operator.install(not_after=datetime.now(UTC) - timedelta(days=1))
        assert reload("has expired") == second
        operator.install("localhost")
        assert reload("lacks a name") == second
        operator.install()
        operator.authority.private_key_pem.write_to_path(operator.key)
        assert reload("does not hold the certificate's key") == second
        operator.certificate.write_text("half a fi")
        assert reload("does not hold a usable certificate") == second
        operator.certificate.unlink()
        assert reload("No such file") == second


def test_behind_a_proxy_the_server_speaks_plain_http_and_believes_it():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = f"public_url: https://sandbox.example.com/\nbehind_proxy: true\nlisten: 127.0.0.1:{port}\n"
    with Server(settings, listen=False) as server:
        assert (server.url, server.env["E2B_DOMAIN"]) == ("https://sandbox.example.com", "sandbox.example.com")
        assert "SSL_CERT_FILE" not in server.env
        server.url, server.port = f"http://127.0.0.1:{port}", port
        with Site(server) as site:
            seen = site.serve().visit(headers={"X-Forwarded-For": "192.0.2.1"}).json["headers"]
            assert (seen["x-forwarded-for"], seen["x-forwarded-proto"]) == ("192.0.2.1", "https")


def test_run_takes_a_public_url_and_leaves_no_authority():
    result = alcove("run", *LOCAL, "--", "sh", "-c", 'curl -sSfo /dev/null "$E2B_API_URL/health"; echo $SSL_CERT_FILE')
    assert (result.returncode, "curl" in result.stderr) == (0, False)
    assert not Path(result.stdout.strip()).parent.exists()


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ("", ["--public-url", "example.com"], "--public-url: 'example.com' must begin with https:// or http://"),
        ("public_url: https://a.example/b", [], "1: public_url: 'https://a.example/b' must have no path"),
        ("ports: {mask_request_host: 'a b'}", [], "1: ports.mask_request_host: 'a b' is not a host"),
        ("", ["--public-url", "https://a.example"], ":443: sandboxes are containers"),
        ("", ["--behind-proxy"], "--public-url must give the proxy's URL"),
        ("tls: {key: /k}", LOCAL, "must be set together"),
        ("tls: {certificate: /c, key: /k}", [], "'tls.certificate' would go unused"),
        ("tls: {certificate: /c, key: /k}", LOCAL, "open /c: No such file or directory"),
    ],
)
def test_bad_settings_stop_the_start(tmp_path, settings, arguments, message):
    (tmp_path / "a.yaml").write_text(settings)
    common = ["--config", tmp_path / "a.yaml", "--data-dir", tmp_path / "data"]
    result = alcove("serve", *common, *arguments, prefix=["unshare", "--net"])
    assert result.returncode == 1
    assert message in result.stderr
    assert not (tmp_path / "data").exists()
