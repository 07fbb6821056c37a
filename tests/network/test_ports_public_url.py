"""A server with a public URL, used from another machine that has nothing but what `alcove env` exports."""

import io
import json
import shutil
import subprocess
import sys
import tarfile
from contextlib import contextmanager

import pytest

from tests.blackbox.ports_support import Site, echoes
from tests.blackbox.wire import alcove
from tests.harness import ROOT, wait_for
from tests.lab import plan

JS = ROOT / "compat-tests" / "js"
NODE = ["node", "--input-type=module", "--eval"]
URL = "https://alcove.test:8443"

JS_APP = """
const { Sandbox } = await import(process.argv[1])
const sandbox = await Sandbox.create()
const { stdout } = await sandbox.commands.run('echo hello')
await sandbox.files.write('/tmp/site/index.html', 'preview')
const server = await sandbox.commands.run('python3 -m http.server -b 127.0.0.1 -d /tmp/site', { background: true })
await server.disconnect()
await sandbox.commands.run('until ss -Hltn sport = 8000 | grep -q .; do sleep 0.01; done')
const text = async (url, options) => (await fetch(url, options)).text()
const preview = await text(`https://${sandbox.getHost(8000)}`)

const form = new FormData()
form.append('file', new Blob(['linked']))
const signed = { useSignature: true }
await text(await sandbox.uploadUrl('/tmp/link', signed), { method: 'POST', body: form })
const link = await text(await sandbox.downloadUrl('/tmp/link', signed))
await sandbox.kill()
console.log(stdout.trim(), preview, link)
"""

PYTHON_APP = """
import httpx
from e2b import Sandbox
with Sandbox.create() as sandbox:
    stdout = sandbox.commands.run("echo hello").stdout
    sandbox.files.write("/tmp/site/index.html", "preview")
    sandbox.commands.run("python3 -m http.server -b 127.0.0.1 -d /tmp/site", background=True)
    sandbox.commands.run("until ss -Hltn sport = 8000 | grep -q .; do sleep 0.01; done")
    preview = httpx.get(f"https://{sandbox.get_host(8000)}").text
    httpx.post(sandbox.upload_url("/tmp/link"), files={"file": b"linked"})
    print(stdout.strip(), preview, httpx.get(sandbox.download_url("/tmp/link")).text)
"""

APPS = {
    "js-1.13.2": [*NODE, JS_APP, "e2b-1"],
    "js": [*NODE, JS_APP, "e2b"],
    "python": [sys.executable, "-c", PYTHON_APP],
}
PRINTED = "hello preview linked\n"

# Does what Vite's client does in a browser, and edits a module once that is connected.
HOT_RELOAD = """
import { Sandbox } from 'e2b'
import { once } from 'node:events'
const sandbox = await Sandbox.connect(process.argv[1])
const host = sandbox.getHost(5173)
const text = async (path) => (await fetch(`https://${host}${path}`)).text()
const [page, client, before] = [await text('/'), await text('/@vite/client'), await text('/main.js')]

const token = client.match(/const wsToken = "(.*)"/)[1]
const socket = new WebSocket(`wss://${host}/?token=${token}`, {
  protocols: ['vite-hmr'],
  headers: { Origin: `https://${host}` },
})
const next = async () => JSON.parse((await once(socket, 'message'))[0].data)
const greeting = await next()
const news = next()
await sandbox.files.write('/home/user/app/main.js', 'import.meta.hot.accept(); console.log("second")')
const update = await news
console.log(JSON.stringify({ page, before, greeting, update, after: await text('/main.js') }))
socket.close()
"""


@pytest.fixture(scope="module")
def public(lab):
    settings = "ports: {mask_request_host: '${PORT}-sandbox.e2b.app'}"
    with lab.server(settings, ["--public-url", URL], listen=False) as server:
        yield server


@pytest.mark.parametrize("app", APPS)
def test_an_app_runs_a_command_and_opens_a_preview(lab, public, app):
    assert (public.url, public.env["E2B_DOMAIN"]) == (URL, "alcove.test:8443")
    assert lab.client.run(APPS[app], public.env, cwd=JS) == PRINTED


def test_the_variables_leave_other_sites_trusted(lab, public):
    site = "https://example.com"
    lab.client.run(["curl", "-sSf", site], public.env)
    lab.client.run([*NODE, f"await fetch('{site}')"], public.env)
    lab.client.run([sys.executable, "-c", f"import httpx; httpx.get('{site}')"], public.env)


def test_the_app_learns_who_calls(lab, public):
    with Site(public) as site:
        seen = json.loads(lab.client.run(["curl", "-sS", f"https://{site.serve().host()}"], public.env))
    assert seen["headers"]["x-forwarded-for"] == plan.CLIENT


def pack(package: str) -> bytes:
    """An installed package of npm's, with all that it needs."""
    names, archive = [package], io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name in names:
            tar.add(JS / "node_modules" / name, f"node_modules/{name}")
            manifest = json.loads((JS / "node_modules" / name / "package.json").read_text())
            needs = manifest.get("dependencies", {}) | manifest.get("optionalDependencies", {})
            names += [need for need in needs if need not in names and (JS / "node_modules" / need).exists()]
    return archive.getvalue()


def test_vite_serves_and_reloads_under_the_operators_mask(lab, public):
    files = {
        "vite.tar": pack("vite"),
        "vite.config.mjs": b"export default { server: { allowedHosts: ['.e2b.app'] } }",
        "index.html": b'<h1>app</h1><script type="module" src="/main.js"></script>',
        "main.js": b'import.meta.hot.accept(); console.log("first")',
    }
    with Site(public) as site:
        for name, content in files.items():
            site.upload(f"/home/user/app/{name}", content)
        site.launch("cd /home/user/app && tar xf vite.tar && node node_modules/vite/bin/vite.js", 5173)
        assert "is not allowed" in site.output(f"curl -s -H 'Host: {site.host(5173)}' localhost:5173")
        seen = json.loads(lab.client.run([*NODE, HOT_RELOAD, site.id], public.env, cwd=JS))
    assert "<h1>app</h1>" in seen["page"]
    assert seen["greeting"] == {"type": "connected"}
    assert [update["path"] for update in seen["update"]["updates"]] == ["/main.js"]
    assert "first" in seen["before"]
    assert "second" in seen["after"]


def test_a_wildcard_certificate_and_record_are_enough(lab):
    lab.dns.records["*.wild.test"] = [plan.HOST]
    certificate, key = lab.ca.issue("*.wild.test")
    settings = f"public_url: https://wild.test:8444\ntls: {{certificate: {certificate}, key: {key}}}"
    with lab.server(settings, listen=False) as server:
        assert server.url == "https://api.wild.test:8444"
        assert lab.client.run(APPS["js"], server.env | {"NODE_EXTRA_CA_CERTS": str(lab.ca.file)}, cwd=JS) == PRINTED
        assert alcove("doctor", "--config", server.config).returncode == 0


@pytest.mark.parametrize(
    ("url", "names", "status", "line"),
    [
        (URL, None, 0, f"ok    DNS: *.alcove.test is {plan.HOST}"),
        (URL, ["alcove.test", "*.alcove.test"], 0, "ok    certificate: valid for"),
        (URL, ["alcove.test"], 1, "FAIL  certificate: it is not for *.alcove.test"),
        (URL, ["example.com"], 1, "is for neither alcove.test nor *.alcove.test"),
        ("https://neighbour.test", None, 1, "FAIL  DNS: *.neighbour.test does not resolve"),
        ("https://localhost:4780", None, 0, "warn  DNS: browsers and curl find *.alcove.localhost by themselves"),
        (f"https://{plan.HOST}", None, 0, "so getHost() and SDKs before 2.7 will not work"),
    ],
)
def test_the_doctor_checks_names_and_certificates(lab, tmp_path, url, names, status, line):
    settings = "tls: {{certificate: {}, key: {}}}".format(*lab.ca.issue(*names)) if names else ""
    (tmp_path / "a.yaml").write_text(settings)
    result = alcove("doctor", "--config", tmp_path / "a.yaml", "--public-url", url)
    assert line in result.stdout
    assert result.returncode == status


def from_the_manual(language: str, certificate, key) -> str:
    text = (ROOT / "docs" / "ports.md").read_text().split(f"```{language}\n")[1].split("```")[0]
    text = text.replace("/etc/alcove/fullchain.pem", str(certificate)).replace("/etc/alcove/key.pem", str(key))
    return text.replace("sandbox.example.com", "alcove.test")


@contextmanager
def proxy(lab, name: str, directory):
    manual, settings = from_the_manual(name, *lab.ca.issue("alcove.test", "*.alcove.test")), directory / "settings"
    if name == "caddy":
        settings.write_text("{\nadmin off\nauto_https disable_redirects\n}\n" + manual)
        arguments = ["run", "--adapter", "caddyfile", "--config", settings]
    else:
        paths = (f"{kind}_temp_path {directory}/t;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        http = "\n".join(["access_log off;", *paths, manual])
        settings.write_text(f"daemon off; pid {directory}/pid; events {{}} http {{\n{http}}}")
        arguments = ["-e", "stderr", "-c", settings]
    with subprocess.Popen([shutil.which(name), *arguments], env={"HOME": str(directory)}) as process:
        try:
            wait_for(lambda: lab.host.run(["ss", "-Hltn", "sport = 443"]), f"{name} to listen")
            yield
        finally:
            process.terminate()


@pytest.mark.parametrize("name", ["caddy", "nginx"])
def test_the_manuals_proxy_settings_work(lab, tmp_path, name):
    if not shutil.which(name):
        pytest.skip(f"{name} is not installed")
    arguments = ["--public-url", "https://alcove.test", "--behind-proxy"]
    with lab.server(arguments=arguments, listen=False) as server, proxy(lab, name, tmp_path):
        variables = server.env | dict.fromkeys(["NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE"], str(lab.ca.file))
        for app in ("js-1.13.2", "js"):  # By name, and by routing headers.
            assert lab.client.run(APPS[app], variables, cwd=JS) == PRINTED
        with Site(server) as site:
            assert site.upload("/tmp/large", bytes(8 << 20)).status == 200
            seen = site.serve().visit(headers={"X-Forwarded-For": "192.0.2.1"}).json["headers"]
            assert seen["x-forwarded-for"] == plan.HOST
            with site.switch() as connection:
                assert echoes(connection)
            with site.open("/events") as connection:
                connection.read_head()
                assert next(connection.chunks()) == b"data: first\n\n"
            site.await_leaving("/events")


def test_the_template_command_trusts_what_its_caller_does(lab):
    settings = "tls: {{certificate: {}, key: {}}}".format(*lab.ca.issue("alcove.test", "*.alcove.test"))
    with lab.server(settings, ["--public-url", "https://alcove.test:8445"], listen=False) as server:
        listed = alcove("template", "--data-dir", server.data_dir, "list")
    assert (listed.returncode, listed.stderr) == (0, "")
