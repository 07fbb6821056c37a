"""Suspending to a real S3 service."""

import json
import secrets
import signal
import uuid
from contextlib import contextmanager

import pytest
from e2b import Sandbox, ServiceBusyException

from tests.harness import wait_for
from tests.s3 import S3Server, available

pytestmark = [
    pytest.mark.skipif(not available(), reason="needs SeaweedFS"),
    pytest.mark.one_host("each starts a server of its own"),
]

MIB = 2**20


@pytest.fixture(scope="module")
def s3(criu):
    with S3Server() as running:
        yield running


@pytest.fixture
def serve(s3, suspending_server):
    """Starts a server that stores under a prefix of its own."""

    @contextmanager
    def start(**storage):
        settings = {name: getattr(s3, name) for name in ("endpoint", "bucket", "access_key_id", "secret_access_key")}
        with suspending_server(
            f"storage: {json.dumps(storage | {'s3': settings | {'prefix': uuid.uuid4().hex}})}\n"
        ) as server:
            yield server

    return start


@pytest.mark.parametrize("encrypted", [False, True], ids=["plain", "encrypted"])
def test_memory_comes_back_from_s3_alone(s3, serve, keeper, tmp_path, encrypted):
    key_file = tmp_path / "key"
    key_file.write_text(secrets.token_hex(32))
    key_file.chmod(0o600)
    with serve(**({"key_file": str(key_file)} if encrypted else {})) as server:
        sandbox = server.create()
        kept = keeper(sandbox)
        digest = sandbox.commands.run("head -c 8M /dev/urandom | tee noise | sha256sum").stdout
        before = s3.objects()
        server.suspend(sandbox)
        assert sum(size for name, size in s3.objects().items() if name not in before) > 8 * MIB
        server.stop(signal.SIGKILL)
        server.start()
        sandbox.connect()
        assert kept.lives_in(sandbox)
        assert sandbox.commands.run("sha256sum <noise").stdout == digest


def test_a_second_suspend_uploads_only_what_changed(serve):
    with serve() as server:
        sandbox = server.create()
        sandbox.commands.run("head -c 128M /dev/urandom >noise")
        server.suspend(sandbox)
        sandbox.connect()
        sandbox.commands.run("dd if=/dev/urandom of=noise bs=1M seek=50 count=1 iflag=fullblock conv=notrunc")
        digest = sandbox.commands.run("cksum <noise").stdout
        first, second = server.suspend(sandbox)
        assert first > 128 * MIB and MIB <= second < first * 0.05
        sandbox.connect()
        assert sandbox.commands.run("cksum <noise").stdout == digest


def test_an_outage_of_s3_loses_nothing(s3, serve, keeper):
    with serve() as server:
        sandbox = server.create()
        kept = keeper(sandbox)
        s3.stop()
        try:
            with pytest.raises(ServiceBusyException, match=r"503.*object storage.*connect"):
                sandbox.create_snapshot()
            assert kept.lives_in(sandbox)
            assert Sandbox.list_snapshots(**server.sdk_options).next_items() == []

            sandbox.pause()
            wait_for(lambda: "stays paused" in server.log.read_text(), "the suspend to fail")
            sandbox.connect()
            assert kept.lives_in(sandbox)
            sandbox.pause()
        finally:
            s3.start()
        server.await_storage(sandbox, uploads=1)
        sandbox.connect()
        assert kept.lives_in(sandbox)
