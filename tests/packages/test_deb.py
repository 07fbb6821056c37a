"""The .deb under systemd, in the test VM. The tests follow one installation and one sandbox, in order."""

import json
import re

import pytest

from tests.packages.support import GREETING, output_of

pytestmark = pytest.mark.timeout(3600)
AS_CLIENT = 'exports=$(alcove env); eval "$exports"'
SERVER = "systemctl show --property=MainPID --value alcove"
GUESTS = "cat /sys/fs/cgroup/alcove-*/*/cgroup.procs | xargs ps -o pid=,args= | grep 'python holder.py'"


@pytest.fixture(scope="module")
def installed(machine):
    machine.run("dpkg --install alcove.deb && systemctl is-active alcove")
    yield machine
    machine.run("dpkg --purge alcove")  # The image's server takes the same port.


@pytest.fixture(scope="module")
def planted(installed):
    return installed.run(f"{AS_CLIENT}; python plant.py").split()


def test_it_runs_the_example_of_the_readme(installed):
    assert installed.run(f"{AS_CLIENT}; python example.py") == GREETING


def test_it_logs_json_and_reloads(installed):
    installed.run("systemctl reload alcove")
    lines = installed.run("journalctl --output=cat _SYSTEMD_UNIT=alcove.service _PID=$(" + SERVER + ")").splitlines()
    assert any("ready at" in str(json.loads(line)) for line in lines)


def test_an_upgrade_keeps_processes_and_settings(installed, planted):
    tree = installed.files / "newer"
    output_of("dpkg-deb", "--raw-extract", installed.files / "alcove.deb", tree)
    control = tree / "DEBIAN/control"
    control.write_text(re.sub(r"(?m)^Version: .*", r"\g<0>+1", control.read_text()))
    output_of("dpkg-deb", "-Znone", "--build", tree, installed.files / "newer.deb")

    server, guests, gateway = (installed.run(query) for query in (SERVER, GUESTS, "pgrep -f ^alcove-gateway"))
    installed.run("echo '# mine' >>/etc/alcove/config.yaml && dpkg --install newer.deb")
    assert installed.run(SERVER) not in (server, "0\n")
    assert (installed.run(GUESTS), installed.run("pgrep -f ^alcove-gateway")) == (guests, gateway)
    assert installed.value_in(planted[0]) == planted[1]
    assert installed.run("tail -1 /etc/alcove/config.yaml") == "# mine\n"


def test_memory_survives_a_shutdown(installed, planted):
    boot = installed.run("cat /proc/sys/kernel/random/boot_id")
    installed.shut_down()
    installed.boot()
    assert installed.run("cat /proc/sys/kernel/random/boot_id") != boot
    assert installed.value_in(planted[0]) == planted[1]


def test_a_purge_leaves_nothing_running_and_keeps_the_data(installed, planted):
    installed.run("dpkg --purge alcove")
    assert installed.run("pgrep -af '^(/usr/bin/)?alcove|^envd' || true; grep alcove /proc/mounts || true") == ""
    installed.run("dpkg --install alcove.deb")
    assert installed.value_in(planted[0]) == planted[1]
