"""What each kind of step does."""

import io
import tarfile
from urllib.parse import urlsplit

import pytest
from e2b import BuildException, Sandbox, Template, wait_for_file, wait_for_port

from tests.harness import Server
from tests.templates.building import build, follow, fresh_name, on_base, output

pytestmark = pytest.mark.usefixtures("server")


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def test_run_shows_its_output_and_takes_a_user():
    built = build(
        on_base()
        .run_cmd("whoami > who; pwd >> who; echo out; echo err >&2; printf '1%%\\r100%%\\n\\xff'")
        .run_cmd("whoami > /etc/who", user="root")
        .run_cmd("whoami >> who")
    )
    assert {"out", "err", "100%", "\ufffd"} <= set(built.log) and "1%" not in built.log
    assert output(built.name, "cat who /etc/who").split() == ["user", "/home/user", "user", "root"]
    assert output(built.template_id, "cat /.e2b").split() == [
        f"ENV_ID={built.template_id}",
        f"TEMPLATE_ID={built.template_id}",
        f"BUILD_ID={built.build_id}",
    ]


def test_a_dockerfiles_last_user_and_workdir_are_the_defaults():
    dockerfile = "FROM e2bdev/base\nUSER root\nWORKDIR /srv\nUSER app\nWORKDIR a b\nWORKDIR ../c\nRUN touch mine"
    with Server("templates: {aliases: {base: [e2bdev/base]}}") as own:
        built = build(Template().from_dockerfile(dockerfile), **own.sdk_options)
        with Sandbox.create(built.name, **own.sdk_options) as sandbox:
            assert sandbox.commands.run("whoami; pwd; stat -c %U /srv . mine").stdout.split() == [
                *("app", "/srv/c"),
                *("root", "app", "app"),
            ]
            assert sandbox.files.write("relative", "").path == "/home/app/relative"
            sandbox.pause(keep_memory=False)
            assert sandbox.connect().commands.run("whoami; pwd").stdout.split() == ["app", "/srv/c"]


ENV = {"A": "one", "PATH": "/opt/x:$PATH", "Q": "\"$(touch /tmp/ran)`touch /tmp/ran`\\'"}


def with_variables():
    return (
        on_base().set_envs(ENV).set_envs({"B": "${A}-$USER"}).run_cmd('printf "%s\\n" "$B" "${PATH%%:*}" "$Q" > seen')
    )


def test_variables_reach_later_steps_and_no_further():
    built = build(with_variables())
    assert output(built.name, 'cat seen; ls /tmp/ran 2>/dev/null; echo "[$A]"').split("\n") == [
        "one-user",
        "/opt/x",
        ENV["Q"],
        "[]",
    ]
    assert not [line for line in built.log if "one" in line.split()]
    derived = build(Template().from_template(built.name).run_cmd("echo $B > derived"))
    assert output(derived.name, "cat derived") == "one-user"


def test_variables_are_expanded_in_paths_and_users(tmp_path):
    write(tmp_path, {"a": "a"})
    template = on_base(tmp_path).set_envs({"APP": "/srv/app", "WHO": "app"}).set_user("$WHO").set_workdir("$APP")
    built = build(template.copy("a", "${APP}/b", user="$WHO:root"))
    assert output(built.name, "whoami; pwd; stat -c %U:%G b").split() == ["app", "/srv/app", "app:root"]


def test_steps_do_not_depend_on_the_recipes_path(tmp_path):
    write(tmp_path, {"a": "a"})
    built = build(on_base(tmp_path).set_envs({"PATH": "/opt/bin"}).set_user("app").set_workdir("/srv/x").copy("a", "a"))
    assert output(built.name, "stat -c %U /srv/x/a") == "app"


def test_the_operator_can_keep_variables():
    with Server("templates: {keep_env: true}") as own:
        name = build(with_variables(), **own.sdk_options).name
        assert output(name, "echo $A $B", envs={"B": "mine"}, **own.sdk_options) == "one mine"


def test_copy(tmp_path):
    write(
        tmp_path,
        {
            "a.txt": "a",
            "b.txt": "b",
            "app/x/y": "y",
            "app/.hidden": "h",
            "rootfs/etc/profile.d/x.sh": "X=1",
            "rootfs/lib/z": "z",
        },
    )
    (tmp_path / "app/link").symlink_to("x/y")
    (tmp_path / "app/x/y").chmod(0o751)
    built = build(
        on_base(tmp_path)
        .copy("a.txt", "renamed")
        .copy("a.txt", "/tmp")
        .copy("a.txt", "new/dir/")
        .copy("*.txt", "/opt/texts", user="root", mode=0o700)
        .copy("rootfs/", "/")
        .set_workdir("/work")
        .copy("app", "sub")
    )
    script = """
        cat ~/renamed /tmp/a.txt ~/new/dir/a.txt sub/.hidden sub/link /lib/z; echo
        stat -c '%U:%G %a %N' ~/new /opt/texts/b.txt sub/x/y sub/link / /etc /lib /etc/profile.d/x.sh
        ls -A / | grep alcove || true
    """
    assert output(built.name, script).replace("'", "").split("\n") == [
        "aaahyz",
        "user:user 755 /home/user/new",
        "root:root 700 /opt/texts/b.txt",
        "user:user 751 sub/x/y",
        "user:user 777 sub/link -> x/y",
        "root:root 755 /",
        "root:root 755 /etc",
        "root:root 777 /lib -> usr/lib",
        "user:user 644 /etc/profile.d/x.sh",
    ]


def test_a_large_copy_is_whole(tmp_path):
    (tmp_path / "big").write_bytes(bytes(range(251)) * 200_000)
    built = build(on_base(tmp_path).copy("big", "big", gzip=False))
    assert output(built.name, 'python3 -c \'print(open("big", "rb").read() == bytes(range(251)) * 200_000)\'') == "True"


def test_a_start_command_is_captured_running(tmp_path):
    write(tmp_path, {"site/index.html": "served"})
    start = "echo starting $A $LATE; date +%s%N >> ../starts; exec python3 -m http.server 8000"
    template = on_base(tmp_path).set_envs({"A": "one"}).copy("site", "site").set_workdir("/home/user/site")
    built = build(template.set_start_cmd(start, wait_for_port(8000)), memory_mb=512)
    assert "starting one" in built.log
    with Sandbox.create(built.name, envs={"LATE": "x"}) as sandbox:
        assert sandbox.commands.run("curl -s localhost:8000; wc -l < ../starts").stdout.split() == ["served1"]
        assert sandbox.get_info().memory_mb == 512
        assert [process.envs for process in sandbox.commands.list()] == [{}]
        sandbox.pause(keep_memory=False)
        retried = "curl -s --retry 100 --retry-delay 1 --retry-connrefused localhost:8000; wc -l < ../starts"
        assert sandbox.connect().commands.run(retried).stdout.split() == ["served2"]

    derived = build(Template().from_template(built.name).run_cmd("echo changed > index.html; ! curl -s localhost:8000"))
    assert output(derived.name, "curl -s localhost:8000") == "changed"


def test_a_smaller_sandbox_boots_and_runs_the_start_command_itself(server):
    name = build(on_base().set_start_cmd("echo x >> starts; touch /tmp/up; sleep 600", wait_for_file("/tmp/up"))).name
    created = server.api("POST", "/sandboxes", {"templateID": name, "memoryMB": 512, "timeout": 60}).json
    with Sandbox.connect(created["sandboxID"]) as sandbox:
        assert sandbox.commands.run("until [ $(wc -l < starts) = 2 ]; do sleep 0.05; done").exit_code == 0


def test_a_start_command_may_leave_its_service_in_the_background():
    built = build(on_base().set_start_cmd("python3 -m http.server 8000 >/dev/null 2>&1 &", wait_for_port(8000)))
    assert output(built.name, "curl -so /dev/null -w '%{http_code}' localhost:8000") == "200"


@pytest.mark.parametrize(
    ("change", "step", "words"),
    [
        (lambda t: t.run_cmd("true").run_cmd("echo why >&2; exit 3"), "2", ["exit status 3", "\nwhy"]),
        (
            lambda t: t.run_cmd("whoami", user="root123"),
            "1",
            ["failed to run command 'whoami': command failed: unauthenticated: invalid username: 'root123'"],
        ),
        (lambda t: t.copy("a", "/etc/passwd/x"), "1", ["failed to copy 'a'", "passwd"]),
        (lambda t: t.copy("a", "a", user="nobody-here"), "1", ["nobody-here"]),
        (lambda t: t.set_workdir("/etc/passwd"), "1", ["/etc/passwd"]),
        (lambda t: t.set_user("bad name"), "1", ["bad name"]),
        (lambda t: t.set_envs({"A": "a" * 50_000}).set_envs({"B": "$A$A$A$A"}), "2", ["'B'", "128 KiB"]),
        (lambda t: t.set_start_cmd("echo broken; exit 7", "sleep 600"), "finalize", ["start command", "7", "broken"]),
        (lambda t: t.run_cmd("sudo kill -9 1; sudo rm -rf /bin /usr").run_cmd("true"), None, ["failed"]),
        (lambda t: Template().from_template("missing"), "base", ["'missing' not found"]),
    ],
    ids=["status", "user", "copy", "owner", "workdir", "name", "variables", "start", "ruin", "template"],
)
def test_a_failure_names_its_step_and_shows_its_output(server, tmp_path, change, step, words):
    write(tmp_path, {"a": "a"})
    template, name = change(on_base(tmp_path)), fresh_name()
    with pytest.raises(BuildException) as caught:
        Template.build(template, name)
    assert all(word in str(caught.value) for word in words), caught.value
    assert not Template.exists(name)
    info = Template.build_in_background(template, name)
    status = follow(server, info.template_id, info.build_id)
    assert status["status"] == "error" and step in (status["reason"]["step"], None)


def test_an_archive_stays_in_its_sandbox(server, tmp_path):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        link = tarfile.TarInfo("link")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
        for entry in (link, tarfile.TarInfo("link/through"), tarfile.TarInfo(f"../../../..{tmp_path}/above")):
            tar.addfile(entry)
    asked = server.api("POST", "/v3/templates", {"name": fresh_name()}).json
    ids = f"templates/{asked['templateID']}/builds/{asked['buildID']}"
    url = server.api("GET", f"/templates/{asked['templateID']}/files/{'a' * 64}").json["url"]
    assert server.request("PUT", urlsplit(url).path, archive.getvalue()).status == 200
    steps = [{"type": "COPY", "args": [".", "/"], "filesHash": "a" * 64}]
    assert server.api("POST", f"/v2/{ids}", {"fromTemplate": "base", "steps": steps}).status == 202
    assert follow(server, asked["templateID"], asked["buildID"])["status"] == "error"
    assert not list(tmp_path.iterdir())
