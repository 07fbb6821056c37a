"""Runs in the test VM. It checks that all of a ledger is there, and then makes more promises until the power goes.

The ledger comes as lines of JSON in a file, and each new promise is printed as such a line once it is acknowledged.
"""

import json
import secrets
import subprocess
import sys
from pathlib import Path

from tests.blackbox.wire import OCTETS, Box
from tests.harness import Server

DISK, MOUNT = "/dev/vdd", Path("/mnt")
FOR_EVER = 86400
SETTINGS = "sandbox: {cpus: 1, disk_mib: 256}\nvolumes: {size_mib: 64}\nhost: {max_pool_mib: 2048}"


def promise(kind, **facts):
    print(json.dumps({"kind": kind, **facts}), flush=True)


def write(box):
    """Nothing in the guest syncs it."""
    name = secrets.token_hex(8)
    assert box.upload(f"/home/user/{name}", name.encode() * 4096).status == 200
    return name


def assert_holds(box, names):
    for name in names:
        assert box.download(f"/home/user/{name}").body == name.encode() * 4096, f"{name} is lost"


def volume_file(server, volume, method, name, body=None):
    headers = {"Authorization": f"Bearer {volume['token']}", **OCTETS}
    return server.request(method, f"/volumecontent/{volume['volumeID']}/file?path=/{name}", body, headers)


def keep_pausing(server):
    box = Box(server, timeout=FOR_EVER)
    while True:
        name = write(box)
        assert box.post("pause").status == 204
        promise("pause", sandbox=box.created, file=name)
        assert box.post("connect", timeout=FOR_EVER).status == 201


def keep_saving(server):
    box = Box(server, timeout=FOR_EVER)
    for memory in (True, *[False] * 1000):
        name = write(box)
        assert box.upload("/dev/shm/held", name.encode()).status == 200
        reply = box.post("snapshots", memory=memory)
        assert reply.status == 201, reply.body
        promise("snapshot", snapshot=reply.json, file=name)


def keep_writing(server):
    volume = server.api("POST", "/volumes", {"name": secrets.token_hex(8)}).json
    for _ in range(2000):
        name = secrets.token_hex(8)
        assert volume_file(server, volume, "PUT", name, name.encode() * 512).status == 201
        promise("volume", volume=volume, file=name)


def check(server, ledger):
    paused = {entry["sandbox"]["sandboxID"]: entry["sandbox"] for entry in ledger if entry["kind"] == "pause"}
    for created in paused.values():
        box = Box.existing(server, created)
        reply = box.post("connect", timeout=FOR_EVER)
        assert reply.status == 201, reply.body
        assert_holds(box, [entry["file"] for entry in ledger if entry.get("sandbox") == created])
    for entry in ledger:
        if entry["kind"] == "snapshot":
            with Box(server, templateID=entry["snapshot"]["snapshotID"]) as box:
                assert_holds(box, [entry["file"]])
                assert not entry["snapshot"]["memory"] or box.download("/dev/shm/held").body == entry["file"].encode()
        elif entry["kind"] == "volume":
            assert volume_file(server, entry["volume"], "GET", entry["file"]).body == entry["file"].encode() * 512


def main(ledger, kind):
    subprocess.run(["mount", DISK, MOUNT], check=True)
    server = Server(SETTINGS)
    server.data_dir = MOUNT / "data"
    server.start()
    try:
        check(server, [json.loads(line) for line in Path(ledger).read_text().splitlines()])
    finally:
        print(server.log.read_text(), file=sys.stderr)
    promise("checked")
    {"pause": keep_pausing, "snapshot": keep_saving, "volume": keep_writing}[kind](server)


if __name__ == "__main__":
    main(*sys.argv[1:])
