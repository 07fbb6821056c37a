"""What the first release stored is whole after every migration since."""

import sqlite3
from contextlib import closing
from pathlib import Path

from tests.blackbox.state import SUSPEND_AT_ONCE, Keeper, assert_empties, assert_tidy, need_criu, restart

# The columns that have been dropped, from what took their place.
DROPPED = {
    "internet_allowed": "json_extract(policy, '$.offline') IS NOT 1",
    "tag": "coalesce((SELECT key FROM json_each(tags)), '')",
}


def take_back_to_the_first_schema(path: Path) -> None:
    first = path.with_name("first.db")
    with closing(sqlite3.connect(first, isolation_level=None)) as database:
        database.executescript(Path(__file__).with_name("first_schema.sql").read_text())
        database.execute("ATTACH ? AS latest", [str(path)])
        for (table,) in database.execute("SELECT name FROM main.sqlite_master WHERE type = 'table'").fetchall():
            columns = [DROPPED.get(name, name) for _, name, *_ in database.execute(f"PRAGMA main.table_info({table})")]
            database.execute(f"INSERT INTO main.{table} SELECT {', '.join(columns)} FROM latest.{table}")
        database.execute("DELETE FROM main.schema_versions WHERE version > 1")
    first.chmod(path.stat().st_mode)
    first.replace(path)


def test_the_first_schema_is_migrated_whole(own_server):
    def create_once():
        request = {"templateID": "base", "timeout": 300}
        return own_server.api("POST", "/sandboxes", request, {"Idempotency-Key": "once"}).json["sandboxID"]

    def shown():
        sandboxes = [box.info() for box in (suspended, running, paused, stopped)]
        return sandboxes, own_server.api("GET", "/snapshots").json, create_once()

    need_criu(own_server)
    restart(own_server, SUSPEND_AT_ONCE)
    suspended = Keeper(own_server, allow_internet_access=False, metadata={"a": "b"}, envVars={"A": "b"})
    suspended.pause()
    suspended.await_storage()
    restart(own_server)
    running, paused, stopped = (Keeper(own_server, timeout=300) for _ in range(3))
    templates = [running.snapshot(**name)["snapshotID"] for name in ({}, {"name": "kept:v1"})]
    paused.pause()
    stopped.pause(memory=False)
    before = shown()

    own_server.stop()
    take_back_to_the_first_schema(own_server.data_dir / "alcove.db")
    own_server.start()

    assert shown() == before
    for box in (suspended, running, paused):
        box.assert_wakes()
    stopped.assert_wakes(memory=False)
    assert suspended.output("echo $A") == "b"
    for template in templates:
        running.copy_from(template).assert_whole()
    assert_tidy(own_server)
    assert_empties(own_server)
