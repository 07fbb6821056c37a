"""Backups of a running server, and data that a newer version has written."""

import hashlib
import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from uuid import UUID

import pytest
from e2b import Volume

from tests.blackbox.state import Keeper, kill_guests, need_criu
from tests.blackbox.test_faults import make_undumpable
from tests.blackbox.wire import MIB, alcove, settles
from tests.harness import Server
from tests.native.tenants import add_tenant

TRAILER = 86


def back_up(server, path):
    result = alcove("backup", path, "--data-dir", server.data_dir, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.heavy
def test_a_second_server_gets_everything_back_while_the_first_runs_on(tmp_path):
    shared = f"storage: {{directory: {tmp_path}/objects}}\n"
    with Server(shared + "snapshots: {suspend_after_seconds: 0, keep_local_seconds: 0}") as first:
        need_criu(first)
        tenant_key = add_tenant(first, "team")
        secret = first.api("POST", "/secrets", {"name": "token", "value": "hidden"}).json
        Volume.create("shared", **first.sdk_options)
        running = Keeper(first, timeout=1000, volumeMounts=[{"name": "shared", "path": "/mnt/shared"}])
        running.output("echo unsynced >/mnt/shared/note")
        resting, dead, stubborn, paused = (Keeper(first, timeout=1000) for _ in range(4))
        headers = {"Authorization": f"Bearer {first.key}", "Idempotency-Key": "1"}
        assert first.request("POST", f"/v1/sandboxes/sbx_{UUID(paused.id)}:pause", headers=headers).status == 202
        settles(paused.stored, "paused")
        template = resting.snapshot(name="made")["snapshotID"]
        resting.pause()
        settles(resting.stored, "suspended")
        resting.await_storage(evicted=True)
        kill_guests(first, dead.stored("slot"))
        settles(dead.stored, "failed")
        if first.runtime == "container":
            make_undumpable(stubborn)

        report = back_up(first, tmp_path)
        assert (report["sandboxes"], report["volumes"]) == (5, 1)
        assert len(report["disk_only"]) == (first.runtime == "container")
        assert os.stat(report["file"]).st_mode & 0o777 == 0o600
        assert [*first.data_dir.glob("staging/*"), *first.data_dir.glob("pool/staging/*")] == []
        running.assert_whole()
        running.output("echo later >/mnt/shared/note")

        second = Server(shared + "snapshots: {keep_local_seconds: 0}")
        restored = alcove("restore", report["file"], "--data-dir", second.data_dir)
        os.unlink(report["file"])
        with second:
            assert restored.returncode == 0, restored.stderr
            assert second.key == first.key
            assert second.request("GET", "/v2/sandboxes", headers={"X-API-Key": tenant_key}).json == []
            assert second.api("GET", "/secrets").json == first.api("GET", "/secrets").json != []
            assert (second.data_dir / "secrets/key").read_text() == (first.data_dir / "secrets/key").read_text()
            assert second.api("POST", f"/secrets/{secret['secretID']}", {"value": "next"}).status == 200
            twins = [keeper.copy_at(keeper.created) for keeper in (running, resting, dead, stubborn, paused)]
            for twin in twins:
                twin.server = second
            settles(
                lambda: [twin.stored() for twin in twins], ["running", "suspended", "failed", "running", "suspended"]
            )
            twins[4].assert_wakes()
            twins[0].assert_whole()
            assert twins[0].output("cat /mnt/shared/note") == "unsynced"
            twins[2].assert_wakes(memory=False)
            twins[3].assert_whole(memory=not report["disk_only"])
            disk = (second.data_dir / "pool/disks" / twins[2].stored("slot")).stat()
            assert disk.st_blocks * 512 < disk.st_size // 4

            # Neither server's deletions reach the other's objects.
            twins[1].await_storage(evicted=True)
            resting.await_storage(evicted=True)
            twins[1].copy_from(template).assert_whole()
            for name in (twins[1].path, f"/templates/{template.replace('/', '%2F')}"):
                settles(lambda name=name: first.api("DELETE", name).status in (204, 404), True)
            node = json.loads((first.data_dir / "layout.json").read_text())["node"]
            settles(lambda: os.listdir(tmp_path / "objects" / node), [])
            twins[1].assert_wakes()


def repack(original: bytes, change) -> bytes:
    """With a changed manifest, and a checksum that fits it."""
    offset = int(original[-TRAILER:][:20])
    manifest = json.loads(original[offset:-TRAILER])
    change(manifest)
    text = json.dumps(manifest).encode()
    return original[:offset] + text + b"%020d %s\n" % (offset, hashlib.sha256(text).hexdigest().encode())


def test_a_backup_that_is_damaged_or_newer_is_refused_untouched(own_server, tmp_path):
    file, target = tmp_path / "one.backup", tmp_path / "restored"
    back_up(own_server, file)
    good = file.read_bytes()
    assert len(good) < 4 * MIB
    assert "exists already" in alcove("backup", file, "--data-dir", own_server.data_dir).stderr
    assert "is not empty" in alcove("restore", file, "--data-dir", tmp_path).stderr
    assert alcove("restore", "--check", file).returncode == 0

    for content, words in [
        (b"", "no backup of alcove's"),
        (good[:-1], "is damaged"),
        (good[: len(good) // 2], "its end is missing"),
        (good[:100] + bytes([good[100] ^ 1]) + good[101:], "a block does not match"),
        (good.replace(b'"mode"', b'"made"'), "its manifest does not match"),
        (repack(good, lambda manifest: manifest["entries"][0].update(path="envd/../../out")), "no backup can have"),
        (good.replace(b"alcove backup 1", b"alcove backup 2", 1), "a newer alcove"),
        (repack(good, lambda manifest: manifest.update(layout=2)), "a newer alcove"),
        (repack(good, lambda manifest: manifest.update(database=1000)), "a newer alcove"),
    ]:
        file.write_bytes(content)
        result = alcove("restore", file, "--data-dir", target)
        assert result.returncode == 1 and words in result.stderr
        assert (os.listdir(tmp_path), file.read_bytes()) == ([file.name], content)


def test_a_backup_or_a_restore_that_is_cut_short_cannot_be_taken_for_whole(own_server, tmp_path):
    limit = ["prlimit", "--fsize=20000", "--core=0"]
    assert alcove("backup", tmp_path, "--data-dir", own_server.data_dir, prefix=limit).returncode != 0
    assert os.listdir(tmp_path) == []

    file, target = back_up(own_server, tmp_path)["file"], own_server.directory / "restored"
    assert alcove("restore", file, "--data-dir", target, prefix=limit).returncode != 0
    refused = alcove("serve", "--config", own_server.config, "--data-dir", target, "--listen", "127.0.0.1:0")
    assert "was not restored to the end" in refused.stderr
    assert alcove("reset", "--yes", "--data-dir", target).returncode == 0
    assert not target.exists()


NEWER = "INSERT INTO schema_versions VALUES (1000, 0)"


def newer_layout(data_dir):
    marker = data_dir / "layout.json"
    marker.write_text(json.dumps(json.loads(marker.read_text()) | {"alcove_layout": 2}))


def newer_database(data_dir):
    with closing(sqlite3.connect(data_dir / "alcove.db", isolation_level=None)) as database:
        database.execute(NEWER)


def newer_database_after_a_crash(data_dir):
    """Only its write-ahead log says so."""
    program = f"""import os, sqlite3, sys
kept = sqlite3.connect(sys.argv[1], isolation_level=None)
kept.execute({NEWER!r})
os._exit(0)"""
    subprocess.run([sys.executable, "-c", program, data_dir / "alcove.db"], check=True)
    assert (data_dir / "alcove.db-wal").stat().st_size > 0


def fingerprint(directory):
    """Large files are known by their times, which no write leaves alone."""
    return {
        path: (path.stat().st_mtime_ns, path.is_file() and path.stat().st_size < 64 * MIB and path.read_bytes())
        for path in [directory, *directory.rglob("*")]
    }


@pytest.mark.parametrize("upgrade", [newer_layout, newer_database, newer_database_after_a_crash])
def test_data_of_a_newer_version_is_refused_untouched(own_server, upgrade):
    own_server.stop()
    marker = (own_server.data_dir / "layout.json").read_text()
    upgrade(own_server.data_dir)
    before = fingerprint(own_server.data_dir)
    place = ["--config", own_server.config, "--data-dir", own_server.data_dir]
    try:
        for command in (["serve", "--listen", "127.0.0.1:0"], ["reset", "--yes"]):
            result = alcove(*command, *place)
            assert result.returncode == 1 and "written by a newer alcove" in result.stderr
        for command in (["restore", "/dev/null"], ["backup", own_server.directory], ["drain"], ["pool", "shrink"]):
            assert alcove(*command, *place).returncode == 1
        assert fingerprint(own_server.data_dir) == before
    finally:
        (own_server.data_dir / "layout.json").write_text(marker)
        (own_server.data_dir / "alcove.db").unlink()
