"""Pulls from a real registry, and what the operator can set for them."""

import os
import subprocess
import threading

import pytest
from e2b import Sandbox, Template

from tests.harness import ROOT, Server, wait_for
from tests.templates.building import build, follow, fresh_name
from tests.templates.mock_registry import Answer, MockRegistry, basic
from tests.templates.oci import DOCKER, HERE, OCI, entry, image, index, layer, tiny, tiny_root
from tests.templates.pulling import allowing, failure, pull, run_in, version_of
from tests.templates.registry import PASSWORD, USERNAME


def test_a_tag_is_looked_up_anew_and_a_digest_stays(puller, registry):
    old = tiny("old")
    reference = registry.push(old, "team/app", "v1.0")
    first = pull(puller, f"{reference}:v1.0")
    assert f"The image is {old.digest}" in first.log
    registry.push(tiny("new"), "team/app", "v1.0")
    assert version_of(puller, f"{reference}:v1.0") == "new"
    pinned = pull(puller, f"{reference}:v1.0@{old.digest}")
    assert "The image is here already" in pinned.log
    again = pull(puller, f"{reference}:v1.0")
    assert [any("Adding the user" in line for line in built.log) for built in (first, again)] == [True, False]
    assert [run_in(puller, built, "cat /version") for built in (first, pinned)] == ["old", "old"]


@pytest.mark.parametrize("kinds", [OCI, DOCKER], ids=["oci", "docker"])
def test_an_index_gives_this_hosts_architecture(puller, registry, kinds):
    others = {name: image(layer(entry(name)), kinds=kinds) for name in ("linux/s390x", f"windows/{HERE}")}
    assert f"only for: linux/s390x, windows/{HERE}" in failure(puller, registry.push(index(others, kinds)))
    whole = index({**others, f"linux/{HERE}/v9": tiny("picky", kinds), f"linux/{HERE}": tiny("plain", kinds)}, kinds)
    built = pull(puller, registry.push(whole))
    assert f"The image is {whole.digest}" in built.log and run_in(puller, built, "cat /version") == "plain"


def test_an_image_of_another_architecture_is_refused(puller, registry):
    assert "only for: linux/s390x" in failure(puller, registry.push(image(layer(), architecture="s390x")))


def test_a_missing_image_fails_the_step_base(puller, registry):
    reference = registry.push(tiny())
    for missing in (f"{reference}-not", f"{reference}:not", f"{reference}@sha256:{'0' * 64}"):
        info = Template.build_in_background(Template().from_image(missing), fresh_name(), **puller.sdk_options)
        reason = follow(puller, info.template_id, info.build_id)["reason"]
        assert reason["step"] == "base"
        assert reason["message"] == f"cannot pull the image '{missing}': not found at http://{registry.host}"


def test_a_password_is_needed_also_for_an_image_that_is_here(puller, registry, locked):
    reference = registry.push(tiny("private")).replace(registry.host, locked.host)
    assert version_of(puller, reference, USERNAME, PASSWORD) == "private"
    assert "needs credentials" in failure(puller, reference)
    message = failure(puller, reference, USERNAME, "mistyped")
    assert "password is wrong" in message and reference in message and "mistyped" not in message
    kept = [puller.log, *puller.data_dir.glob("alcove.db*")]
    assert not any(b"mistyped" in path.read_bytes() for path in kept)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("http://HOST/app", "no scheme"),
        ("HOST/App", "lowercase"),
        ("HOST/a/../b", "lowercase"),
        ("HOST/app?x=1", "lowercase"),
        ("HOST/app:", "a tag has"),
        ("HOST/app@sha256:abc", "64 lowercase hex"),
        ("127.0.0.1:99999/app", "not a registry's host"),
    ],
)
def test_a_bad_name_is_refused_unasked(puller, mock, name, words):
    assert words in failure(puller, name.replace("HOST", mock.host)) and not mock.requests


def test_a_private_address_needs_the_operators_word(puller, mock):
    with MockRegistry() as unnamed:
        assert "has a private address" in failure(puller, unnamed.offer(tiny()))
        reference = mock.offer(tiny())
        for scheme, words in [("http", "is plain HTTP"), ("https", "has a private address")]:
            url = f"{scheme}://{unnamed.host}/"
            for answer in (
                Answer(307, b"", {"Location": url}),
                Answer(401, b"", {"WWW-Authenticate": f"Bearer realm={url}"}),
            ):
                mock.scripts[mock.manifest_path] = [answer]
                assert words in failure(puller, reference)
        assert not unnamed.requests


def test_the_operators_credentials_and_aliases(registry, locked, registry_files, mock):
    reference = registry.push(tiny("private")).replace(registry.host, locked.host)
    login = {"username": USERNAME, "password": PASSWORD}
    with Server(allowing(registries={locked.host: login})) as server:
        assert "certificate" in failure(server, reference)
        server.stop()
        trusted = {locked.host: {**login, "ca_file": str(registry_files / "ca.pem")}}
        server.configure(
            allowing(mock.host, registries=trusted) + f"templates: {{aliases: {{mine: ['{mock.host}/app']}}}}"
        )
        server.start()
        build(Template().from_image(reference), "mine", **server.sdk_options)
        assert "password is wrong" in failure(server, reference, USERNAME, "the caller's own goes first")
        assert version_of(server, f"{mock.host}/app:3") == "private" and not mock.requests


def test_mirrors_go_first_and_see_no_password(registry, mock, other):
    mirrors = [f"http://{other.host}", f"http://{registry.host}/copies"]
    with Server(allowing(registries={mock.host: {"plain_http": True, "mirrors": mirrors}})) as server:
        other.offer(corrupt := tiny("corrupt"), "app")
        other.pages[other.blob_path(corrupt.document["layers"][1])] = b"nonsense"
        registry.push(tiny("mirrored"), "copies/app")
        built = pull(server, mock.offer(tiny("own"), "app"), "me", "mine")
        assert run_in(server, built, "cat /version") == "mirrored" and not mock.requests
        assert any("Passing over a mirror" in line and "corrupt" in line for line in built.log)

        other.logins, mock.logins = [None], [basic("me", "mine")]
        assert version_of(server, mock.offer(tiny("own")), "me", "mine") == "own"
        assert ("/token", None) in other.requests and mock.logins[0] not in dict(other.requests).values()


def test_builds_share_a_pull_and_images_their_layers(puller, mock):
    reference, gate = mock.offer(shared := tiny("shared")), threading.Event()
    lowest = mock.blob_path(shared.document["layers"][0])
    mock.scripts[lowest] = [Answer(gate=gate)]
    builds = [
        Template.build_in_background(Template().from_image(reference), fresh_name(), **puller.sdk_options) for _ in "ab"
    ]
    wait_for(lambda: mock.count(mock.manifest_path) == 2 and mock.count(lowest), "both to ask")
    gate.set()
    assert [follow(puller, info.template_id, info.build_id)["status"] for info in builds] == ["ready", "ready"]
    assert version_of(puller, mock.offer(tiny("next"), mock.repository)) == "next"
    assert mock.count(lowest) == 1


def test_digests_open_no_image_of_another_repository(puller, registry, mock):
    pull(puller, registry.push(private := tiny("private")))
    reference = mock.offer(private)
    del mock.pages[mock.blob_path(private.document["layers"][1])]
    assert "not found" in failure(puller, reference)


def test_what_nothing_uses_is_collected(registry):
    with Server(allowing(registry.host) + "templates: {cache_seconds: 0}") as server:
        images = server.data_dir / "images"
        kept = pull(server, registry.push(tiny("kept")))
        needed = set(images.glob("made/*"))
        unused = registry.push(image(tiny_root(), layer(entry("bin/.wh.bash"))))
        failure(server, unused)
        assert len(list(images.glob("made/*.ext4"))) == 2
        wait_for(lambda: not list(images.glob("spent/*")), "the unpacked trees to go")
        server.stop()
        for path in images.glob("*/*"):
            os.utime(path, (0, 0))
        server.start()
        wait_for(lambda: set(images.glob("*/*")) == needed, "the collection")
        assert run_in(server, kept, "cat /version") == "kept"


def test_a_pull_ends_with_its_builds_time_or_its_server(mock):
    reference, gate = mock.offer(slow := tiny()), threading.Event()
    lowest = mock.blob_path(slow.document["layers"][0])
    mock.scripts[lowest] = [Answer(gate=gate)] * 2
    with Server(allowing(mock.host)) as server:
        info = Template.build_in_background(Template().from_image(reference), fresh_name(), **server.sdk_options)
        wait_for(lambda: mock.count(lowest), "the download")
        assert server.stop() == 0
        server.configure(allowing(mock.host) + "templates: {build_timeout_seconds: 1}")
        server.start()
        assert "the server stopped" in follow(server, info.template_id, info.build_id)["reason"]["message"]
        assert "build_timeout_seconds" in failure(server, reference)
    gate.set()


@pytest.mark.parametrize(
    ("registries", "words"),
    [
        ({"https://a.test": {"plain_http": True}}, "must be a host"),
        ({"a.test": {"username": "me"}}, "username and password go together"),
        ({"a.test": {"mirrors": ["b.test"]}}, "http:// or https:// URL"),
        ({"a.test": {"ca_file": "/missing"}}, "/missing"),
        ({"docker.io": {"plain_http": True}, "index.docker.io": {"plain_http": True}}, "twice"),
    ],
)
def test_bad_settings_stop_the_start(registries, words):
    with pytest.raises(RuntimeError, match=words), Server(allowing(registries=registries)):
        pass


def test_a_dockerfile(puller, registry, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/index.html").write_text("served")
    dockerfile = f"""
        FROM {registry.push(tiny("seven"))}
        ARG SUFFIX=th
        WORKDIR /srv/www
        COPY --chown=user site/ ./
        RUN echo " $(cat /version)$SUFFIX by $(whoami)" >> index.html
        USER user
        CMD ["httpd", "-f", "-p", "8000"]
    """
    template = Template(file_context_path=tmp_path).from_dockerfile(dockerfile)
    built = build(template.set_ready_cmd("wget -q -O /dev/null http://127.0.0.1:8000"), **puller.sdk_options)
    with Sandbox.create(built.name, **puller.sdk_options) as sandbox:
        lines = sandbox.commands.run("whoami; pwd; wget -q -O - http://127.0.0.1:8000").stdout.splitlines()
        assert lines == ["user", "/srv/www", "served seventh by root"]


def test_the_javascript_sdk(puller, registry, locked):
    reference = registry.push(tiny()).replace(registry.host, locked.host)
    variables = {"TEST_IMAGE": reference, "TEST_USERNAME": USERNAME, "TEST_PASSWORD": PASSWORD}
    command = ["node", "--test", ROOT / "compat-tests/js/templates.test.mjs"]
    done = subprocess.run(command, env=os.environ | puller.env | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"GET /v2/{reference.partition('/')[2]}/blobs/" in locked.log.read_text()
