"""Tokens, redirects, retries and broken replies, from a mock."""

import json
import socket

import pytest
from e2b import BuildException, Template

from tests.harness import Server
from tests.templates.building import build
from tests.templates.mock_registry import Answer, basic
from tests.templates.oci import HERE, OCI, Image, describe, entry, image, index, layer, tiny
from tests.templates.pulling import allowing, failure, pull, version_of


def test_a_token_is_fetched_once_and_again_when_it_expires(puller, mock):
    reference, mock.logins = mock.offer(offered := tiny("token")), [None]
    mock.scripts[mock.blob_path(offered.document["layers"][1])] = [mock.challenge]
    assert version_of(puller, reference) == "token" and mock.count("/token") == 2


def test_only_the_token_service_sees_a_password(puller, mock):
    reference, mock.logins, mock.token_field = mock.offer(tiny()), [basic("me", "pä:ss")], "access_token"
    assert "needs credentials" in failure(puller, reference)
    assert "password is wrong" in failure(puller, reference, "me", "pass")
    pull(puller, reference, "me", "pä:ss")
    assert {path for path, authorization in mock.requests if authorization in mock.logins} == {"/token"}


def test_credentials_of_google_and_aws(puller, mock, other):
    account = {"type": "service_account"}
    reference, mock.logins = mock.offer(tiny()), [basic("_json_key", json.dumps(account))]
    build(Template().from_gcp_registry(reference, account), **puller.sdk_options)

    mock.logins = [basic("AWS", "granted")]
    grant = {"authorizationData": [{"authorizationToken": mock.logins[0].removeprefix("Basic ")}]}
    other.scripts["/"] = [Answer(body=json.dumps(grant).encode()), Answer(400, b'{"__type": "UnrecognizedClient"}')]
    template = Template().from_aws_registry(reference, "KEY", "secret", "eu-west-1")
    build(template, **puller.sdk_options)
    assert "Credential=KEY/" in other.requests[0][1] and "/eu-west-1/ecr/" in other.requests[0][1]
    with pytest.raises(BuildException, match="UnrecognizedClient"):
        build(template, **puller.sdk_options)


def test_a_redirect_takes_no_token_along(puller, mock, other):
    reference, mock.logins = mock.offer(offered := tiny("moved")), [None]
    path = mock.blob_path(offered.document["layers"][1])
    other.pages["/signed"] = mock.pages.pop(path)
    mock.scripts[path] = [Answer(307, b"<a>", {"Location": f"http://{other.host}/signed?by=us"})]
    assert version_of(puller, reference) == "moved" and other.requests == [("/signed", None)]


def test_passing_faults_are_tried_again(puller, mock):
    reference = mock.offer(offered := tiny("at last"))
    mock.scripts[mock.manifest_path] = [Answer(cut=True)]
    mock.scripts[mock.blob_path(offered.document["layers"][0])] = [Answer(cut=True), Answer(503, b"later")]
    mock.scripts[mock.blob_path(offered.document["layers"][1])] = [Answer(429, b"", {"Retry-After": "1"})]
    assert version_of(puller, reference) == "at last" and not any(mock.scripts.values())


def test_a_lasting_fault_is_shown(puller, mock):
    reference = mock.offer(tiny())
    mock.scripts[mock.manifest_path] = [Answer(429, b'{"errors": [{"message": "pull rate limit"}]}')] * 9
    assert "status 429: pull rate limit" in failure(puller, reference) and len(mock.requests) == 5


def test_a_registry_that_is_down_is_named():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{closed.getsockname()[1]}"
        with Server(allowing(host)) as server:
            assert f"http://{host}: Failed to connect" in failure(server, f"{host}/app")


SMALL = image(layer(entry("file", b"text")))
FLIPPED = [blob[:-1] + b"?" for blob in SMALL.blobs]
LAYER = SMALL.document["layers"][0]


def changed(**members) -> Answer:
    return Answer(body=json.dumps(SMALL.document | members).encode())


BROKEN = {
    "layer's digest": ("layer", Answer(body=FLIPPED[1]), "is corrupt: the registry sends another digest"),
    "short layer": ("layer", Answer(body=b"x"), "another size"),
    "long layer": ("layer", Answer(body=bytes(1 << 20)), "another size"),
    "config's digest": ("config", Answer(body=FLIPPED[0]), "another digest"),
    "manifest's digest": ("manifest", Answer(headers={"Docker-Content-Digest": LAYER["digest"]}), "another digest"),
    "web page": ("manifest", Answer(body=b"<html>"), "no JSON"),
    "huge manifest": ("manifest", Answer(body=bytes(5 << 20)), "sends more than"),
    "schema 1": ("manifest", changed(schemaVersion=1), "not of schema 2"),
    "chart": ("manifest", changed(config={"mediaType": "application/x.chart"}), "no container image"),
    "no layer": ("manifest", changed(layers=[]), "has 0 layers"),
    "many layers": ("manifest", changed(layers=[LAYER] * 257), "has 257 layers"),
    "path as digest": ("manifest", changed(layers=[LAYER | {"digest": "sha256:../../x"}]), "without a SHA-256"),
    "negative size": ("manifest", changed(layers=[LAYER | {"size": -1}]), "and a size"),
    "huge size": ("manifest", changed(layers=[LAYER | {"size": 1 << 40}]), "images.max_mib"),
    "encrypted": ("manifest", changed(layers=[LAYER | {"mediaType": "a.tar+encrypted"}]), "cannot be unpacked"),
    "redirect loop": ("manifest", Answer(302, b"", {"Location": "latest"}), "redirects more than"),
    "redirect to a file": ("layer", Answer(302, b"", {"Location": "file:///missing"}), "no URL of HTTP's"),
    "no realm": ("manifest", Answer(401, b"", {"WWW-Authenticate": 'Bearer service="'}), "no URL of HTTP's"),
    "token of two lines": ("token", Answer(body=b'{"token": "a\\r\\nX: y"}'), "gives no token"),
}


@pytest.mark.parametrize(("part", "answer", "words"), BROKEN.values(), ids=BROKEN)
def test_a_broken_reply_is_refused(puller, mock, part, answer, words):
    reference, mock.logins = mock.offer(SMALL), [None]
    paths = {"layer": mock.blob_path(LAYER), "config": mock.blob_path(SMALL.document["config"]), "token": "/token"}
    mock.scripts[paths.get(part, mock.manifest_path)] = [answer] * 20
    assert words in failure(puller, reference)


def test_a_manifest_must_have_the_digest_that_it_is_asked_by(puller, mock):
    reference = mock.offer(index({f"linux/{HERE}": SMALL}))
    mock.pages[f"/v2/{mock.repository}/manifests/{SMALL.digest}"] = SMALL.manifest.replace(b"gzip", b"zstd")
    assert "another digest" in failure(puller, reference)
    assert "another digest" in failure(puller, f"{reference}@{SMALL.digest}")


def offer_sized(mock, manifest=4 << 20, config=4 << 20, indexes=3, redirects=8) -> str:
    """An image that is at each of these limits, unless it is given another figure."""
    plain = tiny("at the limits")
    padded = plain.blobs[0].ljust(config)
    offered = Image(plain.document | {"config": describe(padded, OCI["config"])}, [padded, *plain.blobs[1:]])
    for _ in range(indexes):
        offered = index({f"linux/{HERE}": offered})
    reference = mock.offer(offered)
    mock.pages[mock.manifest_path] = offered.manifest.ljust(manifest)
    mock.scripts[mock.manifest_path] = [Answer(302, b"", {"Location": "latest"})] * redirects
    return reference


def test_limits_on_the_way_to_a_manifest(puller, mock):
    assert "sends more than" in failure(puller, offer_sized(mock, manifest=(4 << 20) + 1))
    assert "larger than 4 MiB" in failure(puller, offer_sized(mock, config=(4 << 20) + 1))
    assert "more than 3 indexes" in failure(puller, offer_sized(mock, indexes=4))
    assert "redirects more than 8 times" in failure(puller, offer_sized(mock, redirects=9))
    assert version_of(puller, offer_sized(mock)) == "at the limits"
