"""A VM's volume, through the guest kernel's NFS client. tests/blackbox/test_nfs.py has the protocol's corners."""

import os

import pytest

from tests.blackbox.state import SUSPEND_AT_ONCE, Keeper, restart
from tests.firecracker.support import suspend
from tests.harness import PATIENCE, wait_for

pytestmark = pytest.mark.firecracker_only

EVERYDAY = """
set -e; cd /data; umask 022
mkdir -p a/b; cp blob a/copy; mv a/copy a/b; ln a/b/copy hard; ln -s a/b soft; cmp blob soft/copy; chmod 640 hard
cp /bin/id .; mkfifo fifo; touch -d @1000 fifo; echo long >short; echo x >short; : >shared; flock shared true
if echo no >>secret || cat secret || chown 0 short; then exit 1; fi
echo $(./id -un) $(stat -c '%h %a' hard) $(stat -c '%Y %F' fifo) $(cat short) $(rm -r a soft id; ls)
"""

# Keeps a file open, and is always in the middle of a call that would fail if it were carried out twice.
WORKER = """
set -e; cd /data; exec 3>>log
while mkdir busy; do rmdir busy; echo -n + >&3; done
"""


@pytest.mark.timeout(300 * PATIENCE)
def test_a_volume_is_shared_and_stays_mounted(own_server):
    server, blob = own_server, os.urandom(700_000)
    restart(server, SUSPEND_AT_ONCE)
    volume = server.api("POST", "/volumes", {"name": "data"}).json

    def content(method, path, body=None, query=""):
        target = f"/volumecontent/{volume['volumeID']}/file?path={path}{query}"
        return server.request(method, target, body, {"Authorization": f"Bearer {volume['token']}"})

    def read(path):
        return content("GET", path).body

    def assert_works():
        before = len(read("log"))
        wait_for(lambda: len(read("log")) > before + 1, "the worker to go on")

    content("PUT", "blob", blob)
    content("PUT", "secret", b"secret", "&uid=0&gid=0&mode=384")
    box = Keeper(server, timeout=3600, volumeMounts=[{"name": "data", "path": path} for path in ("/data", "/again")])
    assert box.output(EVERYDAY, "user") == "user 2 640 1000 fifo x blob fifo hard secret shared short"
    assert read("hard") == blob

    child = box.fork()
    child.output("echo child >>/data/shared")
    assert box.output("echo parent >>/again/shared; cat /data/shared").split() == ["child", "parent"]
    assert child.output("cat /again/shared").split() == ["child", "parent"]
    child.kill()

    content("PUT", "log", b"")
    box.start(WORKER)
    assert_works()
    box.snapshot()
    assert_works()
    restart(server, SUSPEND_AT_ONCE)
    assert_works()
    suspend(box)
    box.assert_wakes()
    assert_works()

    box.kill()
    assert server.api("DELETE", f"/volumes/{volume['volumeID']}").status == 204
    wait_for(lambda: not any(volume["volumeID"] in file for file in server.loop_devices()), "its loop device to go")
