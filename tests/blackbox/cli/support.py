"""The command line as a script calls it, and as a person does on a terminal."""

import fcntl
import json
import os
import pty
import select
import struct
import subprocess
import termios

from tests.harness import ALCOVE, PATIENCE, Server, wait_for


class Cli:
    """Finds its server as one on another machine would: by a URL and a key in the environment."""

    def __init__(self, server: Server, key: str | None = None):
        self.server = server
        self.env = {
            "PATH": f"{ALCOVE.parent}:{os.environ['PATH']}",
            "TERM": "xterm",
            "E2B_API_URL": server.url,
            "E2B_API_KEY": key or server.key,
        } | {name: value for name, value in server.env.items() if name == "SSL_CERT_FILE"}

    def run(self, *words, input=b"", **options) -> subprocess.CompletedProcess:
        options = {"env": self.env, "timeout": 60 * PATIENCE} | options
        return subprocess.run([ALCOVE, *words], input=input, capture_output=True, **options)

    def start(self, *words, **options) -> subprocess.Popen:
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen([ALCOVE, *words], env=self.env, **pipes | options)

    def __call__(self, *words, **options) -> str:
        result = self.run(*words, **options)
        assert (result.returncode, result.stderr) == (0, b"")
        return result.stdout.decode().removesuffix("\n")

    def json(self, *words, **options):
        return json.loads(self(*words, "--json", **options))

    def refusal(self, *words, status=1, **options) -> str:
        result = self.run(*words, **options)
        assert (result.returncode, result.stdout) == (status, b""), result.stderr
        return result.stderr.decode()

    def sh(self, sandbox: str, script: str, *options) -> str:
        return self("shell", sandbox, *options, "--", "sh", "-c", script)


class Terminal:
    """A program whose controlling terminal is a real pty."""

    def __init__(self, command, env, cwd=None):
        self.keyboard, self.device = pty.openpty()
        self.resize(100, 30)
        self.screen = b""
        self.settings = termios.tcgetattr(self.device)
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.device)
        self.process = subprocess.Popen(["setsid", "--ctty", *command], env=env, cwd=cwd, **streams)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.keyboard)
        os.close(self.device)

    def resize(self, columns: int, rows: int):
        fcntl.ioctl(self.keyboard, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys: str):
        os.write(self.keyboard, keys.encode())

    def look(self) -> bytes:
        for _ in range(256):
            if not select.select([self.keyboard], [], [], 0)[0]:
                break
            self.screen += os.read(self.keyboard, 65536)
        return self.screen

    def expect(self, text: str) -> bytes:
        """Returns what came before it, and forgets both."""
        try:
            wait_for(lambda: text.encode() in self.look(), repr(text))
        except TimeoutError as error:
            raise AssertionError(self.screen[-2000:]) from error
        before, _, self.screen = self.screen.partition(text.encode())
        return before

    def status(self) -> int:
        """Also checks that the terminal is as the program found it."""
        wait_for(lambda: self.look() is not None and self.process.poll() is not None, "its exit")
        assert termios.tcgetattr(self.device) == self.settings
        return self.process.returncode
