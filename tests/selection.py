"""The suites that borrow tests from the others, to run them on another kernel or runtime: -m tests.selection SUITE DIR

Each part of a suite is one pytest, since the lab needs its own, and leaves a JUnit report in DIR.
"""

import os
import subprocess
import sys

from tests.harness import EMULATED

SDK = "compat-tests/python"
BLACKBOX = "tests/blackbox"
NETWORK = "tests/network"
NATIVE = "tests/native"


def pick(directory: str, topic: str, *names: str) -> list[str]:
    """Those tests of a file, or all."""
    file = f"{directory}/test_{topic}.py"
    return [f"{file}::test_{name}" for name in names] or [file]


def whole(directory: str, *topics: str) -> list[str]:
    return [file for topic in topics for file in pick(directory, topic)]


CONTAINERS = [
    [
        *pick(SDK, "lifecycle", "a_default_sandbox"),
        *pick(SDK, "filesystem", "rename_moves_a_directory_that_came_with_the_template"),
        *pick(SDK, "transfer", "text_and_file_objects[multipart]"),
        *pick(SDK, "carried_over", "a_unix_socket_keeps_its_file[/tmp/s]"),
        *pick(BLACKBOX, "limits", "memory", "cpus", "processes[small-32]", "disk"),
        *pick(BLACKBOX, "recovery", "sandbox_is_adopted[SIGKILL]"),
        *pick(BLACKBOX, "reboot", "suspended_and_snapshots_come_back_with_memory"),
        *pick(NATIVE, "stats", "a_resize_shows_inside_and_out", "memory_that_is_in_use_is_not_taken_away"),
    ],
    [
        *pick(NETWORK, "verdicts", "verdicts[allow name]"),
        *pick(NETWORK, "lifetime", "flows_survive_a_pause_in_ram"),
    ],
]

FIRECRACKER = [
    [
        "tests/firecracker",
        *whole(SDK, "commands", "background", "pty", "filesystem", "transfer", "watch", "async"),
        *whole(SDK, "lifecycle", "pause", "snapshots", "carried_over", "volumes"),
        *whole(BLACKBOX, "ports", "recovery", "reboot", "crash_matrix", "hostile_guest", "drain", "backup"),
        *whole(NATIVE, "stats", "warm"),
    ],
    whole(NETWORK, "verdicts", "lifetime", "flows", "dns", "vm_limits"),
]

# All of that would take hours under emulation.
FIRECRACKER_EMULATED = [
    [
        "tests/firecracker",
        *pick(SDK, "commands", "user", "output_arrives_while_the_command_runs", "stdin_takes_bytes_in_order"),
        *pick(SDK, "pty", "resize_reaches_the_running_program"),
        *pick(SDK, "filesystem", "refusals"),
        *pick(SDK, "transfer", "text_and_file_objects"),
        *pick(SDK, "watch", "polling_gives_each_event_once"),
        *pick(SDK, "lifecycle", "size[1-512]", "a_killed_sandbox_is_gone_for_every_call"),
        *pick(SDK, "pause", "terminals_watchers_input_and_undelivered_output_carry_over[in_ram]"),
        *pick(SDK, "pause", "keeping_only_the_disk[at_resume]"),
        *pick(BLACKBOX, "ports", "curl_opens_a_name_under_localhost"),
        *pick(BLACKBOX, "ports", "a_websocket_lives_through_a_checkpoint_and_a_fork"),
        *pick(BLACKBOX, "crash_matrix", "kill_at_every_step[pause]"),
        *whole(BLACKBOX, "hostile_guest"),
        *pick(BLACKBOX, "drain", "drain_undo_and_a_stop_that_suspends"),
        *pick(NATIVE, "stats", "a_vms_memory_grows_at_its_next_cold_start"),
        *pick(NATIVE, "warm", "a_claimed_guest_is_the_sandboxs_own_and_serves_once", "a_guest_that_dies_is_replaced"),
        *pick(NATIVE, "warm", "guests_with_memory_wait_frozen_and_each_has_it"),
        *pick(NATIVE, "resume", "every_cursor", "a_cursor_from_before_a_rollback_starts_over"),
        *pick(NATIVE, "sessions", "a_file_watch_shows_each_write_of_the_api_once"),
    ],
    [
        *whole(NETWORK, "verdicts", "vm_limits"),
        *pick(
            NETWORK, "lifetime", "flows_survive_a_pause_in_ram", "a_fork_inherits_the_policy_and_lookups_but_no_flow"
        ),
    ],
]


def main(suite: str, reports: str) -> int:
    runtime, parts = "container", CONTAINERS
    if suite == "firecracker":
        runtime, parts = "firecracker", FIRECRACKER_EMULATED if EMULATED else FIRECRACKER
    os.environ["ALCOVE_TEST_RUNTIME"] = runtime
    failed = False
    for number, tests in enumerate(parts):
        report = [f"--junitxml={reports}/{suite}-{number}.xml", f"--junit-prefix={suite}"]
        status = subprocess.call([sys.executable, "-m", "pytest", "-q", *report, *tests])
        failed |= status not in (0, 5)  # 5: PYTEST_ADDOPTS left no test in this part.
    return failed


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
