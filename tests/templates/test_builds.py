"""Builds as a whole: the cache, names and tags, the queue, and what a failure or a crash leaves."""

import os
import signal
import time
import uuid
from contextlib import suppress
from urllib.parse import urlsplit

import pytest
from e2b import BuildException, Sandbox, SandboxException, Template, TemplateException, wait_for_file

from tests.blackbox.wire import refusal
from tests.harness import Server, wait_for
from tests.native.client import Client
from tests.templates.building import build, follow, fresh_name, on_base, output

pytestmark = pytest.mark.usefixtures("server")

STAMP = "date +%s%N >> stamps"


def writing(text):
    return on_base().run_cmd(f"echo {text} > version")


def test_the_cache_holds_up_to_the_first_change(tmp_path):
    salt, name = uuid.uuid4().hex, fresh_name()

    def recipe(last=STAMP, skip=False):
        start = (
            on_base(tmp_path).run_cmd(f"{STAMP} # {salt}").set_envs({"A": "a"}).set_user("root").copy("file", "/file")
        )
        return (start.skip_cache() if skip else start).run_cmd(f"cd /home/user; echo $A > a; {last}")

    def stamps():
        return output(name, "cat /home/user/stamps").split()

    (tmp_path / "file").write_text("one")
    assert build(recipe(), name).cached == []
    first = stamps()
    again = build(recipe(), name)
    assert (again.cached, stamps()) == (["1", "2", "3", "4", "5", "finalize"], first)
    assert "Skipping upload of 'file', already cached" in again.log
    assert [tag.build_id for tag in Template.get_tags(name)] == [again.build_id]

    assert build(recipe(f"{STAMP};"), name).cached == build(recipe(skip=True), name).cached == ["1", "2", "3", "4"]
    assert stamps()[0] == first[0] and stamps()[1] != first[1]
    assert output(name, "whoami; cat /home/user/a").split() == ["root", "a"]
    (tmp_path / "file").write_text("two")
    assert build(recipe(), name).cached == ["1", "2", "3"] and output(name, "cat /file") == "two"
    assert build(recipe(), name, skip_cache=True).cached == [] and stamps()[0] != first[0]


def test_tags():
    name = fresh_name()
    one = build(writing("one"), f"{name}:v1", tags=["stable", "default"])
    two = build(writing("two"), name.upper())
    assert one.template_id == two.template_id

    def tags():
        return {tag.tag: tag.build_id for tag in Template.get_tags(name)}

    assert tags() == {"v1": one.build_id, "stable": one.build_id, "default": two.build_id}
    for reference, version in [(name, "two"), (f"default/{name}:v1", "one"), (f"{name}:{one.build_id}", "one")]:
        assert output(reference, "cat version") == version
    assigned = Template.assign_tags(name, ["stable", f"{name}:v2"])
    assert (assigned.build_id, assigned.tags) == (two.build_id, ["stable", "v2"])
    assert output(f"{name}:stable", "cat version") == "two"

    Template.remove_tags(name, ["v1", "v2"])
    assert tags() == {"stable": two.build_id, "default": two.build_id}
    assert Template.exists(f"{name}:stable") and not Template.exists(f"{name}:v1")
    for change in (
        lambda: Template.remove_tags(name, "default"),
        lambda: Template.assign_tags(f"{name}:v1", "x"),
        *(lambda tag=tag: Template.assign_tags(name, tag) for tag in (":x", "name:", "a b", str(uuid.uuid4()))),
    ):
        with pytest.raises(TemplateException):
            change()


def test_listing_and_deleting(server):
    built = build(writing("one"), cpu_count=1, memory_mb=256, min_free_disk_mb=1000)
    [listed] = [each for each in server.api("GET", "/templates").json if each["aliases"] == [built.name]]
    assert (listed["templateID"], listed["buildID"], listed["buildStatus"]) == (
        built.template_id,
        built.build_id,
        "ready",
    )
    assert (listed["cpuCount"], listed["memoryMB"], listed["diskSizeMB"]) == (1, 256, 11240)
    assert [each["status"] for each in server.api("GET", f"/templates/{built.name}").json["builds"]] == ["ready"]
    assert Template.get_info(built.name).default_build.build_id == built.build_id
    assert built.template_id not in str(server.api("GET", "/snapshots").json)

    with Client(server).create(template=f"{built.name}:latest") as box:
        assert box.get()["effective_resources"]["vcpu"] == 1
        assert Template.get_info(built.name).spawn_count == 1
        assert refusal(server.api("DELETE", f"/templates/{built.name}"))[0] == 400
    assert server.api("DELETE", f"/templates/{built.name}").status == 204
    with pytest.raises(SandboxException, match=r"Template\.build"):
        Sandbox.create(built.name)


def test_a_sandbox_and_a_derived_template_stay_on_their_release():
    name = build(writing("one")).name
    derived = build(Template().from_template(name).run_cmd("true")).name
    with Sandbox.create(name) as sandbox:
        sandbox.pause(keep_memory=False)
        build(writing("two"), name)
        assert sandbox.connect().commands.run("cat version").stdout == "one\n"
    assert output(derived, "cat version") == "one"
    build(Template().from_template(name).run_cmd("true"), derived)
    assert output(derived, "cat version") == "two"


def test_a_failed_build_leaves_the_previous_one_in_service():
    name = build(writing("one")).name
    with pytest.raises(BuildException):
        build(writing("two").run_cmd("false"), name)
    assert output(name, "cat version") == "one"


def blocked(text):
    return writing(text).run_cmd("echo blocked; sleep 600")


def wait_for_line(server, info, line):
    path = f"/templates/{info.template_id}/builds/{info.build_id}/status"
    wait_for(lambda: line in [entry["message"] for entry in server.api("GET", path).json["logEntries"]], repr(line))


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL, "build:0"], ids=str)
def test_an_interrupted_build_leaves_the_previous_one_and_nothing_else(how):
    with Server() as server:
        options = server.sdk_options
        first = build(writing("one").set_start_cmd("touch up; sleep 600", wait_for_file("up")), **options)
        if how == "build:0":
            server.stop()
            server.start(ALCOVE_CRASH_AT=how)
        info = Template.build_in_background(
            writing("two") if how == "build:0" else blocked("two"), first.name, **options
        )
        if how != "build:0":
            wait_for_line(server, info, "blocked")
            assert server.api("GET", "/v2/sandboxes").json == []
            assert "a build of it is under way" in server.api("DELETE", f"/templates/{first.name}").json["message"]
            server.process.send_signal(how)
        server.process.wait(60)
        server.start()

        status = follow(server, info.template_id, info.build_id)
        assert (status["status"], "the server stopped" in status["reason"]["message"]) == ("error", True)
        assert follow(server, first.template_id, first.build_id)["logEntries"][0]["message"] == "[base] FROM base"
        assert output(first.name, "cat version; pgrep -c sleep", **options).split() == ["one", "1"]
        wait_for(lambda: not server.slots(), "the build's sandbox to go")
        assert build(writing("two"), first.name, **options).cached[0] == "1"


def test_builds_queue_time_out_and_leave_no_layers_behind():
    with Server("templates: {builds_at_once: 1, build_timeout_seconds: 3, cache_seconds: 0}") as server:
        slow, queued = (
            Template.build_in_background(t, fresh_name(), **server.sdk_options) for t in (blocked("a"), writing("b"))
        )
        wait_for_line(server, queued, "Waiting for other builds to finish")
        assert follow(server, queued.template_id, queued.build_id)["status"] == "ready"
        failed = server.api("GET", f"/templates/{slow.template_id}/builds/{slow.build_id}/status").json
        assert "build_timeout_seconds" in failed["reason"]["message"]

        def snapshots():
            return list(server.data_dir.glob("pool/snapshots/*"))

        wait_for(lambda: len(snapshots()) == 1, "all layers but the template to go")
        assert server.api("DELETE", f"/templates/{queued.template_id}").status == 204
        wait_for(lambda: not snapshots(), "the template to go")


def test_a_build_that_a_hundred_have_overtaken_is_still_known_when_it_ends(server):
    def ask():
        asked = server.api("POST", "/v3/templates", {"name": fresh_name()}).json
        return asked["templateID"], asked["buildID"]

    def fail(ids):
        assert server.api("POST", "/v2/templates/{}/builds/{}".format(*ids), {"fromTemplate": "missing"}).status == 202
        return follow(server, *ids)["status"]

    slow, *others = (ask() for _ in range(102))
    assert [fail(ids) for ids in [*others, slow]] == ["error"] * 102
    path = "/templates/{}/builds/{}/status"
    assert [server.api("GET", path.format(*ids)).status for ids in (slow, others[0])] == [200, 404]


def test_endless_output_is_cut_and_its_end_is_still_shown():
    log = []
    with pytest.raises(BuildException, match=r"199999\n200000$"):
        Template.build(
            on_base().run_cmd("seq 200000; false"), fresh_name(), on_build_logs=lambda entry: log.append(entry.message)
        )
    assert len(log) < 100_000 and any("The log is full" in line for line in log)


@pytest.mark.parametrize(
    "body",
    [
        {},
        {"name": "a b"},
        {"name": "base"},
        {"name": "other/x"},
        {"name": "x", "tags": ["a b"]},
        {"name": "x", "cpuCount": 33},
        {"name": "x", "memoryMB": 64},
        {"name": "x", "memoryMB": 2**30},
    ],
    ids=str,
)
def test_a_bad_request_for_a_build(server, body):
    assert refusal(server.api("POST", "/v3/templates", body))[0] == 400


def test_a_bad_recipe_is_refused_and_fails_its_build(server):
    def ask():
        asked = server.api("POST", "/v3/templates", {"name": fresh_name()}).json
        return asked, f"/templates/{asked['templateID']}/builds/{asked['buildID']}"

    steps = [
        {"type": "EXPOSE", "args": ["80"]},
        {"type": "RUN"},
        {"type": "RUN", "args": [1]},
        {"type": "ENV", "args": ["A", "1", "B"]},
        {"type": "ENV", "args": ["A=", "1"]},
        {"type": "COPY", "args": ["a", "b"]},
        {"type": "COPY", "args": ["a", "b"], "filesHash": "../../api-key"},
        {"type": "COPY", "args": ["a", "b", "", "u+s"], "filesHash": "0" * 64},
        "RUN",
    ]
    for body in [
        *({"steps": [step]} for step in steps),
        {"fromImage": "a", "fromTemplate": "b"},
        {"fromImageRegistry": {"type": "aws"}},
    ]:
        asked, path = ask()
        status, message = refusal(server.api("POST", f"/v2{path}", {"fromTemplate": "base", **body}))
        assert (status, follow(server, asked["templateID"], asked["buildID"])["reason"]["message"]) == (400, message)

    asked, path = ask()
    assert server.api("GET", f"{path}/status").json["status"] == "waiting"
    body = {"fromTemplate": "base", "steps": [{"type": "COPY", "args": ["a", "b"], "filesHash": "0" * 64}]}
    assert [server.api("POST", f"/v2{path}", body).status for _ in range(2)] == [202, 400]
    assert "not uploaded" in follow(server, asked["templateID"], asked["buildID"])["reason"]["message"]
    assert refusal(server.api("GET", f"/templates/other/builds/{asked['buildID']}/status"))[0] == 404


def test_an_upload_link_opens_only_its_own_upload():
    with Server("templates: {max_upload_mib: 1}") as server:

        def link(hash):
            reply = server.api("GET", f"/templates/any/files/{hash}")
            return reply.json["present"], urlsplit(reply.json["url"]).path

        present, path = link("a" * 64)
        assert not present
        for forged in (path.replace("a" * 64, "b" * 64), path[:-1], "/build-files/../api-key"):
            assert server.request("PUT", forged, b"x").status == 403
        with suppress(ConnectionError):
            assert server.request("PUT", path, bytes(2**20 + 1)).status == 413
        assert not link("a" * 64)[0]
        assert server.request("PUT", path, bytes(2**20)).status == 200
        assert link("a" * 64)[0] and not link("b" * 64)[0]
        assert len(list(server.data_dir.glob("uploads/*"))) == 1
        assert refusal(server.api("GET", "/templates/any/files/abc"))[0] == 400

        server.stop()
        [whole] = server.data_dir.glob("uploads/*")
        for file, hours in (whole, 2), (whole.with_suffix(".cut"), 2), (whole.with_name("unused"), 8 * 24):
            file.touch()
            os.utime(file, (time.time() - hours * 3600,) * 2)
        server.start()
        wait_for(lambda: list(server.data_dir.glob("uploads/*")) == [whole], "the unused and the cut upload to go")


def test_the_operator_maps_old_ids_and_images():
    with Server("templates: {aliases: {mine: [rki5dems9wqfm4r03t7g, registry.test/team/app]}}") as server:
        build(writing("mine"), "mine", **server.sdk_options)
        assert output("rki5dems9wqfm4r03t7g", "cat version", **server.sdk_options) == "mine"
        derived = build(Template().from_image("registry.test/team/app:1.2"), **server.sdk_options)
        assert output(derived.name, "cat version", **server.sdk_options) == "mine"

        body = {"fromImage": "registry.test/team/app", "steps": [{"type": "RUN", "args": ["whoami > /tmp/who"]}]}
        for version, user in ("2.2.0", "root"), ("2.3.0", "user"):
            asked = server.api("POST", "/v3/templates", {"name": fresh_name()}).json
            ids = asked["templateID"], asked["buildID"]
            headers = {"publisher": "e2b", "package_version": version}
            server.api("POST", "/v2/templates/{}/builds/{}".format(*ids), body, headers)
            assert follow(server, *ids)["status"] == "ready"
            assert output(ids[0], "cat /tmp/who", **server.sdk_options) == user


@pytest.mark.container_only("a VM runs systemd")
def test_systemd_in_a_container_fails_by_name():
    with pytest.raises(BuildException, match="systemd and Docker run only in Firecracker"):
        build(on_base().set_start_cmd("sudo systemctl start ssh", "false"))


def test_a_404_says_what_is_missing(server):
    def why(template):
        reply = server.api("POST", "/v2/sandboxes", {"templateID": template})
        assert reply.status == 404
        return reply.json["message"].partition(" not found: ")[2]

    name = fresh_name()
    server.api("POST", "/v3/templates", {"name": name})
    assert why(name) == "its build has not finished"
    with pytest.raises(BuildException):
        build(on_base().run_cmd("false"), name)
    assert why(name) == "its build has failed"
    build(on_base(), f"{name}:v1")
    assert why(name) == "none of its builds has the tag 'default'"
