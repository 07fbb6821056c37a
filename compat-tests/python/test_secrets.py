"""E2B's secrets API. What reaches a host is tested in tests/network."""

import signal
from concurrent.futures import ThreadPoolExecutor
from secrets import token_hex

import pytest
from e2b import AsyncSecret, Secret, SecretException, SecretNotFoundException

from tests.harness import Server


@pytest.fixture
def name(server):
    chosen = f"test-{token_hex(8)}"
    yield chosen
    Secret.destroy(chosen)


def trail(server, secret):
    return [(entry["event"], entry["version"]) for entry in server.api("GET", f"/secrets/{secret}/audit").json]


def restart(server, config=None, how=signal.SIGTERM):
    server.stop(how)
    if config is not None:
        server.configure(config)
    server.start()


def test_a_secret_is_created_read_updated_and_destroyed(server, name):
    made = Secret.create(name.upper(), "first", {"team": "a"})
    assert (made.name, made.version, made.metadata, made.updated_at) == (name, 1, {"team": "a"}, made.created_at)
    assert Secret.fill(made) == Secret.fill(name)
    assert Secret.get_info(name.upper()) == Secret.get_info(made.secret_id) == made

    kept = Secret.update(name, "second")
    assert (kept.secret_id, kept.version, kept.metadata) == (made.secret_id, 2, {"team": "a"})
    assert kept.created_at == made.created_at
    assert Secret.update(made.secret_id, "third", {}).metadata == {}

    assert (Secret.destroy(name), Secret.destroy(name), Secret.exists(made.secret_id)) == (True, False, False)
    with pytest.raises(SecretNotFoundException):
        Secret.update(name, "fourth")
    history = [("deleted", 3), ("updated", 3), ("updated", 2), ("created", 1)]
    assert trail(server, name) == history
    assert Secret.create(name, "again").secret_id != made.secret_id
    assert (trail(server, name), trail(server, made.secret_id)) == ([("created", 1)], history)
    assert server.api("GET", "/secrets/never-made/audit").status == 404


async def test_a_randomized_placeholder_lasts_and_is_shown_only_where_upstream_shows_it(name):
    made = await AsyncSecret.create(name, "value", randomized_placeholder=True)
    assert made.randomized_placeholder and made.placeholder.startswith("${e2b.secrets.v2.")
    assert (await AsyncSecret.update(name, "other")).placeholder is None
    assert (await AsyncSecret.get_info(name, include_placeholder=False)).placeholder is None
    assert (await AsyncSecret.get_info(name)).placeholder == made.placeholder
    assert made.placeholder in [secret.placeholder for secret in await AsyncSecret.list().next_items()]


def test_the_scope_travels_as_metadata(name):
    scope = {
        "alcove.hosts": "api.example.com:443,*.example.org",
        "alcove.expires_at": "2030-01-31T12:00:00.000Z",
        "alcove.rate_per_minute": "60",
    }
    assert Secret.create(name, "value", scope).metadata == scope
    assert Secret.update(name, "other").metadata == scope
    assert Secret.update(name, "third", {"rotated": "today"}).metadata == {"rotated": "today", **scope}
    assert Secret.update(name, "fourth", {"alcove.hosts": "*"}).metadata == {"alcove.hosts": "*"}


def test_the_limits_themselves_are_allowed(server):
    metadata = {f"{i:0128}": "v" * 128 for i in range(32)}
    assert Secret.destroy(Secret.create("n" * 128, "v" * 65536, metadata).secret_id)


@pytest.mark.parametrize(
    ("change", "status", "words"),
    [
        *(({"name": bad}, 400, "name") for bad in (None, "", "a b", "a.b", "é", "SEC_a", "n" * 129, 7)),
        ({"value": None}, 400, "'value' is required"),
        ({"value": {"a": "b"}}, 400, "'value' must be a string"),
        ({"value": "v" * 65537}, 400, "64 KiB"),
        ({"metadata": {str(i): "" for i in range(33)}}, 400, "32 entries"),
        ({"metadata": {"k" * 129: ""}}, 400, "32 entries"),
        ({"metadata": {"k": "v" * 1025}}, 400, "32 entries"),
        ({"metadata": {str(i): "v" * 1024 for i in range(8)}}, 400, "32 entries"),
        ({"metadata": {"Alcove.host": "example.com"}}, 400, "'Alcove.host' is none of"),
        ({"metadata": {"alcove.hosts": " , "}}, 400, "must name a host"),
        ({"metadata": {"alcove.hosts": "https://example.com"}}, 400, "https://example.com"),
        ({"metadata": {"alcove.expires_at": "tomorrow"}}, 400, "alcove.expires_at"),
        ({"metadata": {"alcove.rate_per_minute": "0"}}, 400, "alcove.rate_per_minute"),
        ({"metadata": {"alcove.source": "env:ANY"}}, 400, "empty value"),
        ({"value": "", "metadata": {"alcove.source": "env:ANY"}}, 403, "allow_sources"),
    ],
)
def test_a_bad_secret_is_refused(server, name, change, status, words):
    reply = server.api("POST", "/secrets", {"name": name, "value": "hidden", **change})
    assert (reply.status, reply.json["code"], reply.headers["Cache-Control"]) == (status, status, "no-store")
    assert words in reply.json["message"] and b"hidden" not in reply.body
    assert not Secret.exists(name)


def test_only_the_public_keys_need_no_api_key(server):
    assert [server.request("GET", path).status for path in ("/secrets", "/secrets/a", "/secrets/a/audit")] == [401] * 3
    issuer = server.request("GET", "/.well-known/openid-configuration").json
    assert (issuer["issuer"], issuer["jwks_uri"]) == (server.url, f"{server.url}/.well-known/jwks.json")
    [key] = server.request("GET", "/.well-known/jwks.json").json["keys"]
    assert key.keys() == {"kty", "crv", "x", "y", "kid", "alg", "use"}


def test_changes_that_race_are_made_one_by_one(server, name):
    with ThreadPoolExecutor(8) as pool:
        created = pool.map(lambda _: server.api("POST", "/secrets", {"name": name, "value": "v"}).status, range(8))
        assert sorted(created) == [201] + [409] * 7
        assert sorted(pool.map(lambda _: Secret.update(name, "v").version, range(8))) == list(range(2, 10))


def test_an_idempotency_key_replays_the_create(server, name):
    def create(**body):
        return server.api("POST", "/secrets", {"name": name, **body}, {"Idempotency-Key": name})

    first, again = create(value="one"), create(value="two")
    assert (again.status, again.json) == (201, first.json)
    assert create(value="one", metadata={"a": "b"}).json["error_code"] == "idempotency_request_mismatch"


@pytest.mark.one_host("it starts a server of its own")
def test_a_full_tenant_is_listed_in_pages():
    with Server() as server:
        for i in range(1000):
            assert server.api("POST", "/secrets", {"name": f"s{i}", "value": "v"}).status == 201
        reply = server.api("POST", "/secrets", {"name": "more", "value": "v"})
        assert (reply.status, reply.json["error_code"]) == (409, "secret_limit_reached")

        pages, listed = Secret.list(limit=70, **server.sdk_options), []
        while pages.has_next:
            listed += pages.next_items()
            assert Secret.destroy(listed[-1].name, **server.sdk_options)
        assert sorted(secret.name for secret in listed) == sorted(f"s{i}" for i in range(1000))
        assert listed == sorted(listed, key=lambda secret: secret.created_at, reverse=True)


@pytest.mark.one_host("it starts a server of its own")
def test_a_lost_or_wrong_key_destroys_nothing():
    with Server() as server:
        options, key = server.sdk_options, server.data_dir / "secrets/key"
        assert not key.exists()
        made = Secret.create("old", "value", **options)
        assert key.stat().st_mode & 0o777 == 0o600
        right = key.read_text()

        key.unlink()
        restart(server, how=signal.SIGKILL)
        assert "secrets/key is missing" in server.log.read_text()
        with pytest.raises(SecretException, match="restore that key"):
            Secret.create("new", "value", **options)
        assert not key.exists()

        key.write_text(token_hex(32))
        restart(server)
        with pytest.raises(SecretException, match="is not the key"):
            Secret.update("old", "other", **options)
        assert Secret.get_info("old", **options) == made

        key.write_text(right)
        restart(server)
        assert Secret.update("old", "other", **options).version == 2

        key.unlink()
        restart(server)
        assert Secret.destroy("old", **options)
        Secret.create("new", "value", **options)
        assert key.read_text() != right


@pytest.mark.one_host("it starts a server of its own")
def test_the_operators_secrets_change_only_in_the_settings():
    config = "secrets: {defined: {crm: {source: 'env:CRM', hosts: %s}}}"
    with Server(config % "crm.example.com") as server:
        options = server.sdk_options
        [crm] = Secret.list(**options).next_items()
        assert crm.metadata == {"alcove.defined": "true", "alcove.hosts": "crm.example.com"}
        for method, path, body in [
            ("POST", "/secrets", {"name": "crm", "value": "v"}),
            ("POST", "/secrets/crm", {"value": ""}),
            ("DELETE", "/secrets/crm", None),
        ]:
            assert server.api(method, path, body).status == 409

        restart(server)
        assert Secret.get_info("crm", **options) == crm
        restart(server, config % "example.org")
        restart(server, "")
        assert trail(server, crm.secret_id) == [("deleted", 2), ("updated", 2), ("created", 1)]

        Secret.create("crm", "value", **options)
        with pytest.raises(RuntimeError, match="was made through the API"):
            restart(server, config % "example.org")


@pytest.mark.one_host("it starts a server of its own")
def test_a_secret_with_a_source_cannot_be_widened():
    with Server("secrets: {allow_sources: 'env:AGENT_'}") as server:

        def send(path, hosts, source="env:AGENT_A", value="", **more):
            metadata = {key: text for key, text in {"alcove.hosts": hosts, "alcove.source": source}.items() if text}
            return server.api("POST", path, {"value": value, "metadata": metadata, **more}).status

        assert send("/secrets", "*.example.com", name="a") == 201
        assert [send("/secrets/a", hosts) for hosts in (None, "*", "a.example.com,example.org")] == [403] * 3
        assert send("/secrets/a", "example.org", "env:AGENT_B") == 403
        assert send("/secrets/a", "a.example.com", "env:OTHER") == 403
        assert send("/secrets/a", "a.example.com:443") == 200
        assert send("/secrets/a", "example.org", None, "my own") == 200


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("key_file: missing", "secrets.key_file: read the encryption key"),
        ("key_file: config.yaml", "64 hex digits"),
        ("allow_sources: ['env:A', /run]", "secrets.allow_sources, entry 2"),
        ("defined: {a: {hosts: example.com}}", "secrets.defined.a: needs a source"),
        ("defined: {a: {source: 'env:A'}}", "secrets.defined.a: needs hosts"),
        ("defined: {a: {source: 'file:a', hosts: '*'}}", "must be file:/PATH"),
        ("defined: {a: {source: 'env:A', hosts: '*', tenant: b}}", "no tenant named 'b'"),
        ("defined: {a: {source: 'vault:a/b#c', hosts: '*'}}", "secrets.vault.address"),
        ("vault: {address: 'http://127.0.0.1:1'}", "secrets.vault.token_file"),
        ("aws: {region: eu-west-1, access_key_id: a}", "secret_access_key"),
    ],
)
@pytest.mark.one_host("it starts a server of its own")
def test_bad_settings_stop_the_start(monkeypatch, settings, words):
    for variable in ("VAULT_ADDR", "VAULT_TOKEN"):
        monkeypatch.delenv(variable, raising=False)
    with pytest.raises(RuntimeError, match=words), Server(f"secrets: {{{settings}}}"):
        pass
