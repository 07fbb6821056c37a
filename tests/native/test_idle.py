"""Idle policies. Their times are short, so each test waits for what must happen, and shows what must not by a second
sandbox that the policy does reach."""

import pytest
from e2b import Sandbox as E2BSandbox

from tests.blackbox.wire import seconds
from tests.harness import wait_for
from tests.native.client import expect, refusal
from tests.native.commands import start
from tests.native.network_support import through_e2b

SETS = {
    "access_idle": {"kind": "inactivity", "activity_source": "access"},
    "command_idle": {"kind": "inactivity", "activity_source": "command"},
    "guest_activity": {"kind": "guest_activity"},
}


def policy(*stages, wake=(), **sets):
    return {
        "wake": {"on": list(wake)},
        "condition_sets": {name: SETS[name] for name, _, _ in stages} | sets,
        "stages": [{"condition_set": name, "at": at, "action": action} for name, at, action in stages],
    }


def set_policy(box, given):
    box.patch(auto_lifecycle={"mode": "set", "policy": given})


def reaches(box, state):
    wait_for(lambda: box.state == state, f"the sandbox to be {state}")


def outlast(client, delay):
    """Returns after a sandbox made now has been deleted for idling that long."""
    clock = client.create(idle_timeout=delay, idle_action="delete")
    wait_for(lambda: clock.call("GET").status == 404, "an idle sandbox to be deleted")


def test_stages_follow_each_other(client):
    stages = policy(
        *(("access_idle", f"{n + 1}s", action) for n, action in enumerate(("pause", "suspend", "stop", "delete")))
    )
    box = client.create(auto_lifecycle=stages)
    with client.events(f"{box.path}/lifecycle-events") as events:
        done = (event.data["event"] for event in events if event.type == "operation.completed")
        assert [next(done)["result"]["state"] for _ in range(5)] == [
            "running",
            "paused",
            "suspended",
            "stopped",
            "deleted",
        ]


def test_an_idle_timeout_suspends_and_use_through_e2b_wakes(client):
    with client.create() as box:
        sandbox = E2BSandbox.connect(box.e2b_id)
        set_policy(box, policy(("access_idle", "1s", "suspend"), wake=["command"]))
        reaches(box, "suspended")
        with pytest.raises(Exception, match=r"(?i)not found|timeout"):
            sandbox.files.exists("/")
        assert box.state == "suspended"
        assert sandbox.commands.run("echo awake").stdout == "awake\n"
        reaches(box, "suspended")


def test_an_open_stream_holds_the_policy_off(client, box):
    command = E2BSandbox.connect(box.e2b_id).commands.run("sleep 600", background=True, timeout=0)
    set_policy(box, policy(("access_idle", "1s", "pause"), ("command_idle", "1s", "stop")))
    outlast(client, "2s")
    assert box.state == "running"
    command.kill()
    reaches(box, "stopped")


def test_access_restarts_only_its_own_clock(client, box):
    sandbox = E2BSandbox.connect(box.e2b_id)

    def deadline_after(use):
        before = box.get()["expires_at"]
        wait_for(lambda: box.patch(metadata={}) and use() is not None, "a use")
        return box.get()["expires_at"] > before

    set_policy(box, policy(("access_idle", "1h", "pause")))
    assert deadline_after(lambda: sandbox.files.exists("/"))
    set_policy(box, policy(("command_idle", "1h", "pause")))
    assert not deadline_after(lambda: sandbox.files.exists("/"))
    assert deadline_after(lambda: sandbox.commands.run("true"))


def test_a_busy_guest_puts_its_deadline_off_as_far_as_it_may(client, box):
    E2BSandbox.connect(box.e2b_id).commands.run("nice timeout 60 sh -c 'while :; do :; done' >/dev/null 2>&1 &")
    limited = {"kind": "guest_activity", "max_guest_idle_extension": "1s"}
    set_policy(box, policy(("guest_activity", "1h", "pause"), guest_activity=limited))
    start = seconds(box.get()["updated_at"])
    wait_for(lambda: seconds(box.get()["expires_at"]) - start > 3600.0005, "the guest's work to count")
    assert seconds(box.get()["expires_at"]) - start < 3601.0005


def test_set_timeout(client):
    with client.create(idle_timeout="1.5m", idle_action="delete") as box:
        assert (box.get()["idle_timeout"], box.get()["idle_action"]) == ("90s", "delete")
        box.do("pause")
        reply = expect(box.call("POST", ":set_timeout", {"timeout": "2d"}, key="t"), 200)
        info = box.get()
        assert reply == {"sandbox_id": box.id, "idle_timeout": "172800s", "expires_at": info["expires_at"]}
        assert (info["state"], info["idle_timeout"], info["idle_action"]) == ("paused", "172800s", "delete")
        assert (
            expect(box.call("POST", ":set_timeout", {"timeout": "4294967295s"}), 200)["idle_timeout"] == "4294967295s"
        )
        assert box.call("POST", ":set_timeout", {"timeout": "2d"}, key="t").json == reply
        for text in ("4294967296s", "0s", "0.5s"):
            assert refusal(box.call("POST", ":set_timeout", {"timeout": text}))[0] == 400

        for other in ({}, policy(("access_idle", "1h", "pause")), policy(("command_idle", "1h", "delete"))):
            set_policy(box, other)
            assert (box.get()["idle_timeout"], box.get()["idle_action"]) == (None, None)
            assert refusal(box.call("POST", ":set_timeout", {"timeout": "1h"}))[:2] == (412, "failed_precondition")
        box.patch(auto_lifecycle={"mode": "inherit_template_default"})
        assert box.get()["auto_lifecycle"] == policy(("access_idle", "21600s", "suspend"))


def many(count):
    return policy(*(("access_idle", f"{n + 1}h", "none") for n in range(count)))


@pytest.mark.parametrize(
    ("given", "status"),
    [
        (many(101), 400),
        (policy(("access_idle", "2m", "pause"), ("access_idle", "120s", "stop")), 400),
        (policy(("access_idle", "1m", "stop"), ("access_idle", "2m", "suspend")), 400),
        (policy(("access_idle", "0.5s", "pause")), 400),
        (policy(("access_idle", "1m", "nap")), 422),
        (policy(wake=["noise"]), 422),
        (policy(mine=SETS["access_idle"]), 400),
        (policy(access_idle=SETS["command_idle"]), 400),
        (policy(access_idle=7), 422),
        (policy(("access_idle", "1m", "pause")) | {"condition_sets": {}}, 400),
    ],
    ids=lambda value: "",
)
def test_a_bad_policy(client, given, status):
    assert refusal(client.call("POST", "/v1/sandboxes", {"template": "base", "auto_lifecycle": given}))[0] == status


def test_the_most_stages(client):
    with client.create(auto_lifecycle=many(100)) as box:
        assert len(box.get()["auto_lifecycle"]["stages"]) == 100 and box.get()["expires_at"] is None


def test_what_a_native_sandbox_does_unasked_and_after_a_restart(own_client):
    client, server = own_client, own_client.server
    paused, unsaved = client.create(), client.create()
    paused.do("pause")
    unsaved.do("disable_snapshots")
    unsaved.do("stop")
    stopping = client.create(auto_lifecycle=policy(("access_idle", "2s", "stop")))
    server.stop()
    server.configure(
        "snapshots: {suspend_after_seconds: 0, disk_interval_seconds: 1}\nsandbox: {max_lifetime_seconds: 3}"
    )
    server.start()
    endless = client.create()
    unsaved.do("start")

    reaches(stopping, "stopped")
    reaches(endless, "suspended")  # The longest run ends in a pause, and loses nothing.
    reaches(unsaved, "suspended")
    assert paused.state == "paused"

    def automatic(box):
        return [each for each in box.get("/snapshots")["data"] if each["retention_tier"] == "automatic"]

    assert automatic(endless) and not automatic(unsaved)
    unsaved.do("enable_snapshots")
    unsaved.do("wake")
    wait_for(lambda: automatic(unsaved), "an automatic snapshot")


def test_a_policy_takes_the_place_of_an_e2b_timeout(client):
    with through_e2b(client, timeout=3) as box:
        before = box.get()["expires_at"]
        set_policy(box, policy(("access_idle", "1h", "suspend")))
        assert seconds(box.get()["expires_at"]) - seconds(before) > 3500
        outlast(client, "3s")
        assert box.state == "running"


def test_a_busy_guest_is_sampled_before_it_is_judged(client):
    with client.create() as box:
        start(box, "while :; do :; done")
        set_policy(box, policy(("guest_activity", "1s", "pause")))
        outlast(client, "2s")
        assert box.state == "running"
