"""What programs written for E2B's "base" template expect to find, and a real job done with it."""

import io
import tarfile

import pytest
from e2b import PtySize

TOOLS = """bash sudo socat curl git gh less ping jq ip ss pgrep tput iptables nft fusermount3 mount.nfs sshd chronyd
    systemctl gcc g++ make python python3 pip pip3 node npm npx yarn"""

MAKE_WHEEL = """
import zipfile
with zipfile.ZipFile("greet-1.0-py3-none-any.whl", "w") as wheel:
    wheel.writestr("greet.py", "def main(): print('hello')")
    for name, text in {
        "METADATA": "Metadata-Version: 2.1\\nName: greet\\nVersion: 1.0\\n",
        "WHEEL": "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n",
        "entry_points.txt": "[console_scripts]\\ngreet = greet:main\\n",
        "RECORD": "",
    }.items():
        wheel.writestr(f"greet-1.0.dist-info/{name}", text)
"""

C_PROJECT = {
    "Makefile": "squares: main.o square.o\n\t$(CC) -o $@ $^\n",
    "square.c": "int square(int n) { return n * n; }\n",
    "main.c": r"""
        #include <stdio.h>
        #include <unistd.h>
        int square(int n);
        int main(void)
        {
            int count;
            printf("How many? ");
            if (!isatty(0) || scanf("%d", &count) != 1)
                return 1;
            FILE *out = fopen("squares.txt", "w");
            for (int n = 1; n <= count; n++)
                fprintf(out, "%d\n", square(n));
            return fclose(out);
        }
    """,
}


def test_tools(sh):
    assert sh(f"for tool in {' '.join(TOOLS.split())}; do type $tool >/dev/null || echo $tool; done", user="root") == ""
    assert sh("TERM=xterm-256color tput colors") == "256\n"
    assert sh("test -s /etc/ssl/certs/ca-certificates.crt -a -s /.e2b && stat -c %a /usr/local /code") == "777\n777\n"


def test_sudo_needs_no_password_and_prints_no_warning(sandbox):
    result = sandbox.commands.run("sudo whoami")
    assert (result.stdout, result.stderr) == ("root\n", "")


@pytest.mark.parametrize("pip", ["pip", "sudo pip", "python3 -m pip"])
def test_pip_installs_for_everyone(sandbox, sh, pip):
    sandbox.files.write("make_wheel.py", MAKE_WHEEL)
    sh(f"python make_wheel.py && {pip} install --no-index greet-1.0-py3-none-any.whl")
    for user in ("user", "root"):
        assert sh("greet; for p in python python3; do $p -c 'import greet; greet.main()'; done", user=user) == (
            "hello\n" * 3
        )


def test_npm_installs_a_command(sandbox, sh):
    sandbox.files.write("tool/package.json", '{"name": "major", "version": "1.0.0", "bin": "main.js"}')
    sandbox.files.write("tool/main.js", "#!/usr/bin/env node\nconsole.log(parseInt(process.versions.node))")
    sh("npm install --global --offline --no-audit --no-update-notifier ./tool")
    assert int(sh("major")) >= 20


def test_git(sandbox, sh):
    sandbox.files.write("one/f", "text")
    sh("git init && git add f && git -c user.name=A -c user.email=a@localhost commit -m First", cwd="one")
    assert sh("git clone -q one two && git -C two log --format=%s && cat two/f") == "First\ntext"


def test_a_server_on_loopback(sandbox, sh, read_until):
    sandbox.files.write("page", "served")
    read_until(sandbox.commands.run("python -u -m http.server -b 127.0.0.1 8000", background=True), "Serving")
    assert sh("curl -sS localhost:8000/page") == "served"


def test_a_c_project_is_uploaded_built_run_in_a_terminal_and_downloaded(sandbox, sh, read_until):
    sandbox.files.write_files([{"path": f"job/{name}", "data": text} for name, text in C_PROJECT.items()])
    sh("make", cwd="job")

    terminal = sandbox.pty.create(PtySize(rows=24, cols=80), cwd="job")
    sandbox.pty.send_stdin(terminal.pid, b"./squares && tar czf result.tgz squares squares.txt; exit\n")
    read_until(terminal, "How many? ")
    sandbox.pty.send_stdin(terminal.pid, b"5\n")
    assert terminal.wait().exit_code == 0

    with tarfile.open(fileobj=io.BytesIO(sandbox.files.read("job/result.tgz", format="bytes"))) as result:
        assert result.extractfile("squares.txt").read() == b"1\n4\n9\n16\n25\n"
        assert result.extractfile("squares").read(4) == b"\x7fELF"


def test_a_commands_own_path_survives_the_login_shell(sandbox):
    assert sandbox.commands.run("echo $PATH", envs={"PATH": "/opt/tools:/usr/bin"}).stdout == "/opt/tools:/usr/bin\n"
