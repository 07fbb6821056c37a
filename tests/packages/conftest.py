"""The test VM, with Debian's Docker and what the .deb depends on. Its disks last from one boot to the next."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import ROOT, wait_for
from tests.packages.support import output_of, package, readme_example

INSTALLED = ("apparmor", "docker.io", "docker-compose", "gpg", "mmdebstrap")
SLOW = 1200  # Seconds, for any one step.


class Machine:
    """Commands start in `files`, which the host shares and which is outside the checkout."""

    def __init__(self, directory):
        self.socket, self.state, self.files = directory / "socket", directory / "state", directory / "files"
        self.state.mkdir()
        self.files.mkdir()
        self.command = [sys.executable, "-m", "tests.vm"]

    def boot(self):
        options = ["--keep", self.socket, "--state", self.state, "--share", self.files]
        options += [f"--install={name}" for name in INSTALLED]
        self.process = subprocess.Popen([*self.command, *options], cwd=ROOT, stdin=subprocess.DEVNULL)
        wait_for(lambda: self.socket.exists() or self.process.poll() is not None, "the VM", SLOW)
        # It boots only as far as its agent. Docker would be slow to start, and comes up when it is asked for.
        self.run("""
            cd /etc/systemd/system/multi-user.target.wants && rm -f docker.service containerd.service
            systemctl start --no-block multi-user.target""")

    def run(self, script):
        script = f"cd '{self.files}'\n{script}"
        return output_of(*self.command, "--in", self.socket, f"--limit={SLOW}", "--", "sh", "-ec", script, cwd=ROOT)

    def shut_down(self):
        """In good order. Left as it is, the end of the agent would cut the power."""
        self.run("""
            mkdir -p /run/systemd/system/agent.service.d
            printf '[Unit]\\nSuccessAction=none\\nFailureAction=none\\n' >/run/systemd/system/agent.service.d/stay.conf
            systemctl daemon-reload
            systemd-run --quiet --on-active=2 --timer-property=AccuracySec=1 systemctl poweroff""")
        self.process.wait(SLOW)

    def value_in(self, sandbox):
        """What plant.py left there. This wakes nothing: it fails unless the sandbox comes to run by itself."""
        headers = f"-H 'E2b-Sandbox-Id: {sandbox}' -H 'E2b-Sandbox-Port: 8000'"
        return self.run(f"curl -fsS --retry 100 --retry-delay 3 --retry-all-errors {headers} http://127.0.0.1:4780/")


@pytest.fixture(scope="session")
def machine(tmp_path_factory):
    vm = Machine(tmp_path_factory.mktemp("vm"))
    shutil.copy(package("alcove_*.deb"), vm.files / "alcove.deb")
    shutil.copy(package("alcove-*-image-*.tar"), vm.files / "image.tar")
    shutil.copy(package("compose.yaml"), vm.files)
    shutil.copy(Path(__file__).with_name("plant.py"), vm.files)
    (vm.files / "example.py").write_text(readme_example())
    try:
        vm.boot()
        yield vm
    finally:
        vm.process.terminate()
        vm.process.wait()
        shutil.rmtree(vm.state)
