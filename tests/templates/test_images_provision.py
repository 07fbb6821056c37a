"""What an image is given, and what of it reaches commands."""

import pytest

from tests.templates.oci import entry, hard_link, image, layer, symlink, tiny_root
from tests.templates.pulling import failure, pull, run_in

PROFILES = {
    "debian": 'if [ "$(id -u)" -eq 0 ]; then\n  PATH="/usr/sbin:/bin"\nelse\n  PATH="/usr/bin:/bin"\nfi\nexport PATH\n',
    "alpine": 'export PATH="/usr/local/bin:/usr/bin:/bin"\n',
    "old alpine": "export PATH=/usr/local/bin:/usr/bin:/bin\n",
}


@pytest.mark.parametrize("profile", PROFILES.values(), ids=PROFILES)
def test_the_images_variables_survive_the_login_shell(puller, registry, profile):
    files = layer(entry("etc/profile", f"{profile}READ=yes\n".encode()))
    built = pull(puller, registry.push(image(tiny_root(), files, env=["PATH=/opt/x:/bin", "A=1", "B=b=2", "C"])))
    assert run_in(puller, built, "echo $READ $PATH $A $B", envs={"A": "own"}) == "yes /opt/x:/bin own b=2"


def test_an_image_without_a_package_manager_gets_the_rest(puller, registry):
    built = pull(puller, registry.push(image(tiny_root())))
    assert any("lacks sudo" in line for line in built.log)
    script = "whoami; pwd; stat -c %U .; stat -c %a /usr/local /code /tmp; grep -c ID= /.e2b"
    assert run_in(puller, built, script).split() == ["user", "/home/user", "user", "777", "777", "1777", "3"]


def test_an_image_that_cannot_serve_says_why(puller, registry):
    assert "lacks bash" in failure(puller, registry.push(image(tiny_root(), layer(entry("bin/.wh.bash")))))
    assert "it has no /bin/sh" in failure(puller, registry.push(image(layer(entry("program")))))
    broken = layer(entry("bin/apk", b"#!/bin/sh\necho no route >&2; exit 1", mode=0o755))
    assert "lacks sudo, and apk could not" in failure(puller, registry.push(image(tiny_root(), broken)))


STAND_IN = b"""#!/bin/sh
echo "$*" >>/asked
case " $* " in *" chrony "*) exit 1 ;; *" tar "*) mv /gnu /bin/tar ;; *" sudo "*) ln -s busybox /bin/sudo ;; esac
"""


@pytest.mark.parametrize(
    ("manager", "verb", "own"),
    [("apk", "add", "shadow"), ("dnf", "install", "shadow-utils"), ("microdnf", "install", "procps-ng")],
)
def test_other_families_are_asked_for_their_packages(puller, registry, manager, verb, own):
    """With a stand-in for the package manager, which has no chrony, and BusyBox's tar."""
    files = [entry(f"bin/{manager}", STAND_IN, mode=0o755), symlink("bin/tar", "busybox")]
    built = pull(puller, registry.push(image(tiny_root(), layer(hard_link("gnu", "bin/tar"), *files))))
    asked = run_in(puller, built, "head -n 1 /asked").split()
    assert {verb, own, "tar", "sudo", "openssh-server", "nfs-utils"} <= set(asked) and "bash" not in asked
    assert "Going on without chrony" in built.log
