"""One host's data moves into a cluster. All tests but the last share that, and run in order."""

import functools
import json
import os
import secrets
import signal
import subprocess
from types import SimpleNamespace

import pytest

from tests import postgres, s3
from tests.blackbox.state import EVICT_AT_ONCE, Keeper, need_criu, query
from tests.cluster import rig
from tests.cluster.chart import CLUSTER_KEY
from tests.harness import ALCOVE, Server, wait_for
from tests.lab.lab import OUTSIDE_VARIABLES
from tests.native.tenants import add_tenant


class Unstarted(rig.Cluster):
    def _start_nodes(self):
        self.s3.warm_up()
        for node in self.servers:
            settings_of(node)  # Later, that would take an API node's files from its user.


@functools.cache
def settings_of(node):
    return node.pod.materialise(node.directory, node.name, node.ip, node.cache_dir)


def alcove(node, *arguments, **variables):
    """Runs a command on the node's machine, with the node's settings."""
    served, own = settings_of(node)
    inherited = {name: value for name, value in os.environ.items() if not OUTSIDE_VARIABLES.search(name)}
    with node.machine.entered():
        command = [ALCOVE, *arguments, *served[1:]]
        return subprocess.run(command, env=inherited | own | variables, capture_output=True, text=True, check=False)


def succeeds(node, *arguments):
    done = alcove(node, *arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def refusal(node, *arguments, **variables):
    done = alcove(node, *arguments, **variables)
    assert done.returncode == 1, done.stdout + done.stderr
    return done.stdout + done.stderr


def made(reply):
    assert reply.status == 201, reply.body
    return reply.json


def furnish(host):
    volume = made(host.api("POST", "/volumes", {"name": "shared"}))
    running = Keeper(host, timeout=3000)
    mounting = Keeper(host, timeout=3000, volumeMounts=[{"name": "shared", "path": "/mnt/shared"}])
    mounting.output("echo before >/mnt/shared/log")
    paused = Keeper(host, timeout=3000)
    template = paused.snapshot(name="kept")["snapshotID"]
    paused.pause()
    paused.await_storage(evicted=True)
    return SimpleNamespace(
        volume=volume,
        running=running,
        mounting=mounting,
        paused=paused,
        template=template,
        secret=made(host.api("POST", "/secrets", {"name": "kept", "value": "hidden"})),
        key=add_tenant(host, "theirs"),
        secrets_key=(host.data_dir / "secrets/key").read_text().strip(),
    )


@pytest.fixture(scope="module")
def move():
    if why := rig.missing():
        pytest.skip(why)
    with Unstarted({"warm": {"max": 0}}, nodes=2) as cluster:
        node = cluster.nodes[0]
        host = Server(f"{EVICT_AT_ONCE}\nstorage: {{directory: objects}}", cluster.directory, runtime="container")
        host.data_dir, host.environment = node.data_dir, {"ALCOVE_API_KEY": cluster.key}
        host.start()
        try:
            need_criu(host)
            yield SimpleNamespace(cluster=cluster, node=node, host=host, had=furnish(host))
        finally:
            host.stop()
            host.scratch.cleanup()


def on_the_host(move, *arguments):
    command = [ALCOVE, *arguments, "--data-dir", move.host.data_dir]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def drain_and_stop(move):
    assert on_the_host(move, "drain").returncode == 0
    assert move.host.stop() == 0


def test_one_host_has_no_nodes(move):
    for arguments in (("node", "list"), ("drain", "--node", "node-2")):
        assert "is in no cluster" in on_the_host(move, *arguments).stderr
    assert move.had.running.info()["state"] == "running"
    assert "'cluster.database'" in on_the_host(move, "cluster", "import").stderr


def test_a_host_must_be_drained_and_stopped(move):
    assert "in use by a running server" in refusal(move.node, "cluster", "import")
    move.host.stop()
    said = refusal(move.node, "cluster", "import")
    assert "2 sandboxes are not suspended" in said and "alcove drain" in said
    move.host.start()
    drain_and_stop(move)


def test_a_database_in_use_is_refused(move):
    server = move.cluster.postgres
    server.sql("CREATE DATABASE used")
    elsewhere = {"ALCOVE_DATABASE_URL": server.url.removesuffix("postgres") + "used"}
    assert "--from" in refusal(move.node, "cluster", "import", **elsewhere)
    server.sql("DELETE FROM settings WHERE name = 'import'", "used")
    assert "is not empty" in refusal(move.node, "cluster", "import", **elsewhere)
    assert server.sql("SELECT COUNT(*) FROM tenants", "used") == [["2"]]


def test_an_interrupted_import_leaves_the_host_as_it_was(move):
    killed = alcove(move.node, "cluster", "import", "--from", move.host.config, ALCOVE_CRASH_AT="import:0")
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    move.host.start()
    move.had.running.assert_wakes()
    move.had.running.write()  # The next attempt must take this, and not what the first has stored.
    drain_and_stop(move)


def test_nodes_wait_until_an_import_has_been_run_to_its_end(move):
    cluster, node, other = move.cluster, move.node, move.cluster.nodes[1]
    killed = alcove(node, "cluster", "import", "--from", move.host.config, ALCOVE_CRASH_AT="import:1")
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    node.start(wait=False)
    wait_for(lambda: "has not finished" in node.log.read_text(), "the node to wait")
    node.stop(signal.SIGKILL)

    succeeds(node, "cluster", "import")
    assert [path.name for path in node.data_dir.glob("alcove.db*")] == ["alcove.db.imported"]
    assert "a cluster's node already" in refusal(node, "cluster", "import")
    rig.Cluster._start_nodes(cluster)
    for box in (move.had.running, move.had.mounting, move.had.paused):
        box.server = cluster
    assert (other.data_dir / "secrets/key").read_text().strip() == move.had.secrets_key


def test_keys_secrets_and_history_are_on_every_node(move):
    for node in move.cluster.servers:
        assert node.request("GET", "/v2/sandboxes", headers={"X-API-Key": move.had.key}).json == []
        assert node.api("GET", "/secrets").json == [move.had.secret]
        events = node.api("GET", f"/events/sandboxes/{move.had.running.id}?limit=100").json
        assert "sandbox.lifecycle.created" in {event["type"] for event in events}


def test_sandboxes_go_on_there_and_then_on_another_node(move):
    cluster, had = move.cluster, move.had
    wait_for(lambda: had.running.info()["state"] == had.mounting.info()["state"] == "running", "them to wake", 90)
    had.running.assert_whole()
    assert cluster.owner(had.running.id) is move.node
    assert had.paused.info()["state"] == "paused"

    succeeds(move.node, "drain")  # As the package's unit does at a shutdown.
    assert move.node.stop() == 0
    wait_for(lambda: move.node.name not in cluster.balancer.rotation(), "the balancer to skip it")
    for box in (had.running, had.mounting, had.paused):
        box.assert_wakes()
        assert cluster.owner(box.id) is cluster.nodes[1]
    had.paused.copy_from(had.template).assert_whole()
    assert had.mounting.output("cat /mnt/shared/log") == "before"
    path, token = f"/volumecontent/{had.volume['volumeID']}/file?path=/log", had.volume["token"]
    assert cluster.request("GET", path, headers={"Authorization": f"Bearer {token}"}).body == b"before\n"


def test_commands_name_a_node(move):
    worker, api = move.cluster.nodes[1], move.cluster.api_nodes[0]
    nodes = json.loads(succeeds(api, "node", "list", "--json"))
    listed = {each["name"]: (each["role"], each["state"]) for each in nodes}
    assert listed == {"node-1": ("node", "left"), "node-2": ("node", "ready"), "api-1": ("api", "ready")}
    assert "node-2" in succeeds(worker, "node", "list")
    assert json.loads(succeeds(api, "status", "--json", "--node", "node-2"))["sandboxes"]["running"] == 4
    assert "Free" in succeeds(api, "pool", "show", "--node", "node-2")
    assert str(worker.directory) in succeeds(api, "config", "reload", "--node", "node-2")
    assert str(api.directory) in succeeds(api, "config", "reload")
    assert json.loads(succeeds(api, "status", "--json"))["sandboxes"] == {}
    assert "has no pool" in refusal(api, "pool", "show")
    assert "nobody" in refusal(worker, "drain", "--node", "nobody")
    assert "'node-1' has left the cluster" in refusal(worker, "drain", "--node", "node-1")
    assert "--node" in move.cluster.admin(None, "POST", "/drain").body.decode()
    assert succeeds(api, "status", "--node", "node-2").split()[:2] == ["Node:", "node-2"]


def test_a_node_refuses_storage_that_is_not_the_clusters(move, tmp_path):
    cluster = move.cluster
    (key_file := tmp_path / "key").write_text(CLUSTER_KEY)
    key_file.chmod(0o600)
    s3 = {name: getattr(cluster.s3, name) for name in ("endpoint", "bucket", "access_key_id", "secret_access_key")}

    def start(**changes):
        settings = {
            "public_url": cluster.url,
            "behind_proxy": True,
            "listen": "127.0.0.1:0",
            "runtime": "container",
            "data_dir": str(tmp_path / "data"),
            "host": {"max_pool_mib": 3072},
            "storage": {"s3": s3 | {"prefix": "alcove"} | changes},
            "cluster": {"database": cluster.postgres.url, "key_file": str(key_file), "listen": "127.0.0.1:0"},
        }
        (config := tmp_path / "config.yaml").write_text(json.dumps(settings))
        with cluster.switch.entered():
            done = subprocess.run([ALCOVE, "serve", "--config", config], capture_output=True, text=True, timeout=120)
        subprocess.run([ALCOVE, "reset", "--yes", "--config", config], capture_output=True, check=True)
        assert done.returncode == 1
        assert "'storage' must be the same on every node" in done.stderr
        return done.stderr

    assert "NoSuchBucket" in start(bucket="absent")
    assert "is missing" in start(prefix="elsewhere")
    assert "403" in start(secret_access_key="wrong")


def test_backups_are_refused(move, tmp_path):
    worker = move.cluster.nodes[1]
    assert "its database and its bucket" in refusal(worker, "backup", tmp_path / "backup")
    assert "alcove cluster import" in refusal(worker, "restore", tmp_path / "backup")
    assert list(tmp_path.iterdir()) == []


def test_the_doctor_asks_postgresql(move):
    api = move.cluster.api_nodes[0]
    for node in (move.node, api):
        assert "in order" in succeeds(node, "config", "check")
        assert "ok    PostgreSQL" in alcove(node, "doctor").stdout
    assert "runs no sandboxes" in succeeds(api, "doctor")
    absent = move.cluster.postgres.url.removesuffix("postgres") + "absent"
    assert "FAIL  PostgreSQL" in refusal(api, "doctor", ALCOVE_DATABASE_URL=absent)


def test_what_is_in_the_clusters_bucket_already_is_not_sent_again(tmp_path):
    if why := rig.missing():
        pytest.skip(why)
    with postgres.Postgres() as database, s3.S3Server() as bucket:
        bucket.warm_up()
        access = {name: getattr(bucket, name) for name in ("endpoint", "bucket", "access_key_id", "secret_access_key")}
        settings = f"{EVICT_AT_ONCE}\nstorage: {json.dumps({'s3': access})}\n"
        with Server(settings, runtime="container") as host:
            need_criu(host)
            keeper = Keeper(host, timeout=3000)
            keeper.pause()
            keeper.await_storage(evicted=True)
            [receipt] = query(host, "SELECT receipt FROM snapshots WHERE id = ?", keeper.stored("snapshot"))
            host.stop()

            (tmp_path / "key").write_text(secrets.token_hex(32))
            (tmp_path / "key").chmod(0o600)
            cluster = {"database": database.url, "key_file": str(tmp_path / "key"), "listen": "127.0.0.1:0"}
            host.configure(f"{settings}public_url: {host.url}\nbehind_proxy: true\ncluster: {json.dumps(cluster)}")
            command = [ALCOVE, "cluster", "import", "--config", host.config, "--data-dir", host.data_dir]
            subprocess.run(command, check=True)
            assert database.sql("SELECT receipt FROM snapshots") == [[receipt]]
            key = host.key
            host.start()
            assert host.key == key
            keeper.assert_wakes()
            host.stop()
            subprocess.run([ALCOVE, "reset", "--yes", "--data-dir", host.data_dir], check=True)
            assert not host.data_dir.exists()
