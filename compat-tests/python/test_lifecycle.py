"""Creating, finding, prolonging and ending sandboxes."""

import uuid
from datetime import UTC, datetime, timedelta

import pytest
from e2b import (
    AuthenticationException,
    Sandbox,
    SandboxException,
    SandboxNotFoundException,
    SandboxNotRunningException,
    SandboxQuery,
    SandboxState,
    TimeoutException,
)

from tests.harness import BALANCED, wait_for

MIB = 2**20


def now():
    return datetime.now(UTC)


def assert_sets_lifetime(sandbox, seconds, action):
    before = now() - timedelta(milliseconds=1)  # The server keeps whole milliseconds.
    action()
    assert before <= sandbox.get_info().end_at - timedelta(seconds=seconds) <= now()


def pages(limit=None, order=None, **query):
    paginator = Sandbox.list(SandboxQuery(**query), limit=limit, order=order)
    found = []
    while paginator.has_next:
        found.append([info.sandbox_id for info in paginator.next_items()])
    return found


def test_a_default_sandbox(sandbox):
    info = sandbox.get_info()
    assert (info.sandbox_id, info.name, info.state) == (sandbox.sandbox_id, "base", SandboxState.RUNNING)
    assert (info.cpu_count, info.memory_mb, info.metadata) == (2, 1024, {})
    assert (info.lifecycle["on_timeout"], info.lifecycle["auto_resume"]) == ("kill", False)
    assert (info.end_at - info.started_at).total_seconds() == 300
    assert sandbox.is_running()
    variables = sandbox.commands.run("echo $E2B_SANDBOX $E2B_SANDBOX_ID $E2B_TEMPLATE_ID").stdout
    assert variables.split() == ["true", sandbox.sandbox_id, info.template_id]


@pytest.mark.parametrize(("cpus", "memory"), [(1, 512), (2, 2048)])
def test_size(create, cpus, memory):
    sandbox = create(cpu_count=cpus, memory_mb=memory)
    info = sandbox.get_info()
    assert (info.cpu_count, info.memory_mb) == (cpus, memory)
    assert sandbox.commands.run("nproc").stdout == f"{cpus}\n"


def test_an_idempotency_key_makes_one_sandbox(create):
    key = str(uuid.uuid4())
    first, second = (create(idempotency_key=key, metadata={"key": key}) for _ in range(2))
    assert second.sandbox_id == first.sandbox_id
    assert second.commands.run("echo same").stdout == "same\n"
    with pytest.raises(SandboxException, match="409"):
        create(idempotency_key=key, metadata={"key": key}, timeout=77)
    assert pages(metadata={"key": key}) == [[first.sandbox_id]]


def test_connect_reaches_the_same_sandbox(sandbox):
    sandbox.files.write("note", "kept")
    assert Sandbox.connect(sandbox.sandbox_id).files.read("note") == "kept"


def test_connect_only_extends_the_lifetime(sandbox):
    end = sandbox.get_info().end_at
    sandbox.connect(timeout=10)
    assert sandbox.get_info().end_at == end
    assert_sets_lifetime(sandbox, 900, lambda: sandbox.connect(timeout=900))


@pytest.mark.parametrize("seconds", [100, 900, 72 * 3600])
def test_set_timeout_counts_from_now(sandbox, seconds):
    assert_sets_lifetime(sandbox, seconds, lambda: sandbox.set_timeout(seconds))


def test_expiry_ends_a_sandbox_unless_it_was_prolonged(create):
    prolonged = create(timeout=3)
    prolonged.set_timeout(300)
    expiring = create(timeout=3)
    end = expiring.get_info().end_at
    wait_for(lambda: not expiring.is_running(), "the sandbox to expire")
    assert now() >= end
    assert prolonged.is_running()
    with pytest.raises(SandboxNotFoundException):
        expiring.get_info()


def test_a_killed_sandbox_is_gone_for_every_call(sandbox):
    assert sandbox.kill() is True
    assert sandbox.kill() is False
    assert not sandbox.is_running()
    assert not any(sandbox.sandbox_id in page for page in pages())
    for call in (sandbox.get_info, sandbox.connect, lambda: sandbox.set_timeout(60)):
        with pytest.raises(SandboxNotFoundException):
            call()
    for call in (sandbox.commands.run, sandbox.files.read, sandbox.files.list):
        with pytest.raises(SandboxNotRunningException):
            call("x")


@pytest.mark.parametrize("end", [lambda s: s.kill(), lambda s: s.set_timeout(1)], ids=["kill", "expiry"])
def test_a_command_fails_when_its_sandbox_ends(sandbox, end):
    command = sandbox.commands.run("sleep 600", background=True)
    end(sandbox)
    with pytest.raises(TimeoutException, match="killed or reached its end of life"):
        command.wait()


def test_the_stream_of_a_killed_sandbox_ends_in_a_reset(sandbox):
    """Older SDKs, such as 2.45, ask whether the sandbox has gone only after a reset, and not after a plain close."""
    command = sandbox.commands.run("sleep 600", background=True)
    sandbox.kill()
    ending = "unexpected EOF|reset by peer" if BALANCED else "Connection reset by peer"  # HAProxy passes on no reset.
    with pytest.raises(SandboxNotRunningException, match=ending):
        command.wait()


def test_list_filters_and_pages(create):
    group = {"group": str(uuid.uuid4())}
    odd = {"a b&c=d": "é/%20+&= ?"}
    sandboxes = []
    for extra in ({}, odd, {}, {"n": "3"}, {}):
        sandboxes.append(create(metadata=group | extra))
    a, b, c, d, e = (sandbox.sandbox_id for sandbox in sandboxes)

    assert pages(metadata=group) == [[e, d, c, b, a]]
    assert pages(metadata=group, limit=2) == [[e, d], [c, b], [a]]
    assert pages(metadata=group, limit=3, order="asc") == [[a, b, c], [d, e]]
    assert pages(metadata=group, limit=5, state=[SandboxState.RUNNING], template="base") == [[e, d, c, b, a]]
    assert pages(metadata=group, started_after=sandboxes[3].get_info().started_at) == [[e, d]]
    assert pages(metadata=group | odd) == [[b]]
    assert pages(metadata=group | odd | {"n": "3"}) == [[]]
    assert pages(metadata=group, state=[SandboxState.PAUSED]) == [[]]
    assert pages(metadata=group, template="absent") == [[]]
    assert sandboxes[1].get_info().metadata == group | odd


def test_paging_goes_on_after_the_last_listed_sandbox_is_killed(create):
    group = {"group": str(uuid.uuid4())}
    older, newer = create(metadata=group), create(metadata=group)
    paginator = Sandbox.list(SandboxQuery(metadata=group), limit=1)
    assert [info.sandbox_id for info in paginator.next_items()] == [newer.sandbox_id]
    newer.kill()
    assert [info.sandbox_id for info in paginator.next_items()] == [older.sandbox_id]


def test_metrics_follow_the_sandbox(create):
    sandbox = create(cpu_count=1, memory_mb=512)
    sandbox.commands.run("fallocate -l 200M filler")
    sandbox.commands.run("python -c 'held = b\"x\" * (100 << 20)\nwhile True: pass'", background=True)

    def busy_samples():
        return [m for m in sandbox.get_metrics() if m.mem_used >= 100 * MIB and m.cpu_used_pct > 0]

    sample = wait_for(busy_samples, "a sample of the load")[0]
    assert (sample.cpu_count, sample.mem_total) == (1, 512 * MIB)
    assert sample.cpu_used_pct <= 100
    assert 200 * MIB <= sample.disk_used < sample.disk_total <= 10240 * MIB
    assert sandbox.get_metrics(start=now() - timedelta(hours=2), end=now() - timedelta(hours=1)) == []


def test_a_wrong_key_changes_nothing(sandbox):
    wrong = {"api_key": "e2b_" + "0" * 40}
    for call in (
        lambda: Sandbox.create(**wrong),
        lambda: Sandbox.list(**wrong).next_items(),
        lambda: Sandbox.connect(sandbox.sandbox_id, **wrong),
        lambda: Sandbox.kill(sandbox.sandbox_id, **wrong),
    ):
        with pytest.raises(AuthenticationException):
            call()
    assert sandbox.is_running()


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"template": "absent"}, "template 'absent' not found"),
        ({"timeout": 10**9}, "'timeout'"),
        ({"network": {"deny_out": ["192.0.2.0/33"]}}, "'denyOut': '192.0.2.0/33'"),
        ({"network": {"mask_request_host": "a b"}}, "'maskRequestHost'"),
        ({"metadata": {"alcove.egres": "offline"}}, "'alcove.egres'"),
        ({"network": {"rules": {"a.test": [{"transform": {"headers": {"K": "${e2b.secret.k}"}}}]}}}, "a placeholder"),
        ({"volume_mounts": {"/data": "data"}}, "'data' not found"),
        ({"iam": {"tokens": {"t": {"audience": "a", "token_type": "SAML"}}}}, "'tokenType'"),
    ],
)
def test_create_names_what_it_refuses(create, options, named):
    with pytest.raises(SandboxException, match=named):
        create(**options)
