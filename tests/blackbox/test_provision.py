"""The files that a sandbox is given at every start, and what becomes of them in its hands."""

from pathlib import Path

import pytest

from tests.blackbox.state import restart
from tests.blackbox.wire import Box
from tests.harness import Server

BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
FEDORA_BUNDLE = "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem"
RESOLVER = "nameserver 169.254.0.22"

UNPREPARE = """
    find /etc /usr/local/share -lname '/etc/alcove/*' -delete
    rm -r /etc/alcove /etc/sudoers.d/alcove /etc/chromium /etc/resolv.conf /usr/share/alcove
    ln -s ../run/systemd/resolve/stub-resolv.conf /etc/resolv.conf
"""
LAYOUTS = {
    "debian": f"echo stock >{BUNDLE}",
    "alpine": f"echo stock >{BUNDLE}; rm -r /etc/apt /etc/sudoers.d /usr/local/share",
    "fedora": f"""
        rm -r /etc/apt /etc/ssl/certs
        mkdir -p /etc/pki/tls/certs /etc/pki/ca-trust/source/anchors {Path(FEDORA_BUNDLE).parent}
        ln -s ../pki/tls/certs /etc/ssl/certs
        echo stock >{FEDORA_BUNDLE}
    """,
}


def boot_again(box):
    assert box.post("pause", memory=False).status == 204
    assert box.post("connect", timeout=300).status == 201


def authority(server):
    return "".join((server.data_dir / "network/authority.pem").read_text().partition("-----END CERTIFICATE-----")[:2])


def test_base_needs_nothing_outside_one_directory(box):
    """Anything else costs every start a copy-up: build.sh and engine/provision must agree."""
    changed = box.output("find /etc /usr/local/share -newer /etc/apt/sources.list ! -path '/etc/alcove*'")
    assert sorted(changed.split()) == ["/etc", "/etc/hostname", "/etc/hosts"]
    assert box.output("cat /etc/resolv.conf; find /etc /usr/local/share -lname '/etc/alcove/*' -xtype l") == RESOLVER


def test_variables_pass_sudo_and_yield_to_the_sandboxs_own(server):
    with Box(server, envVars={"SSL_CERT_FILE": "/mine"}) as box:
        assert box.output("sudo printenv SSL_CERT_FILE REQUESTS_CA_BUNDLE", "user").split() == ["/mine", BUNDLE]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_image_that_was_not_prepared(server, box, layout):
    box.output(f"set -e; {UNPREPARE} {LAYOUTS[layout]}")
    boot_again(box)
    given = box.output("cat /etc/alcove/authorities.crt")
    assert given.startswith(authority(server))
    assert box.output("cat /etc/resolv.conf") == RESOLVER
    for bundle in [BUNDLE, FEDORA_BUNDLE] if layout == "fedora" else [BUNDLE]:
        assert box.output(f"cat {bundle}") == f"stock\n{given}"
    anchors = "/etc/pki/ca-trust/source/anchors" if layout == "fedora" else "/usr/local/share/ca-certificates"
    assert box.output(f"cat {anchors}/alcove.crt") == given
    assert box.output("jq -c keys /etc/chromium/policies/managed/alcove.json") == '["CACertificates"]'
    assert box.output("test -e /etc/apt && echo debian || true") == ("debian" if layout == "debian" else "")


def test_edits_outlive_a_restart_and_a_fork(server, box):
    show = f"cat /etc/resolv.conf; tail -1 {BUNDLE}; ls /etc/sudoers.d /etc/chromium/policies/managed"
    box.output(f"echo 'search mine' >/etc/resolv.conf; echo mine >>{BUNDLE}")
    edited = box.output(f"rm /etc/sudoers.d/alcove /etc/chromium/policies/managed/*; {show}")
    boot_again(box)
    assert box.output(show) == edited
    with Box(server, templateID=box.post("snapshots").json["snapshotID"]) as copy:
        assert copy.output(show) == edited


def test_a_new_authority_takes_the_place_of_the_old(own_server):
    with Box(own_server) as fresh, Box(own_server) as updated:
        updated.output("update-ca-certificates")
        old = authority(own_server)
        (own_server.data_dir / "network/authority.pem").unlink()
        restart(own_server)
        for box in (fresh, updated):
            assert old in box.output(f"cat {BUNDLE}")
            boot_again(box)
            bundle = box.output(f"cat {BUNDLE}")
            assert (bundle.count(old), bundle.count(authority(own_server))) == (0, 1)


@pytest.mark.parametrize("make", ["mkfifo", "mkdir", "ln -s /dev/zero"])
def test_a_ruined_etc_fails_no_start(box, make):
    box.output(f"""set -e
        for path in /etc/hosts /etc/hostname /etc/resolv.conf /etc/hosts.envd /etc/alcove/*; do
            rm -f $path; {make} $path
        done""")
    boot_again(box)
    assert box.output("hostname") == box.id


def test_a_full_disk_fails_no_start_and_is_made_up_for():
    with Server("sandbox: {disk_mib: 64}") as server, Box(server) as box:
        box.output("rm -r /etc/alcove; cat /dev/zero >/filler; sync; cat /dev/zero >>/filler; true")
        boot_again(box)
        box.output(f"test ! -e {BUNDLE} && rm /filler")
        boot_again(box)
        assert authority(server) in box.output(f"cat {BUNDLE}")
