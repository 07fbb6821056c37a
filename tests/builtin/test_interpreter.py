"""The code interpreter, through E2B's SDKs."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
from e2b import BuildException, NotFoundException, SandboxException, Template
from e2b_code_interpreter import Sandbox

from tests.builtin.support import PATIENT, create, run_js
from tests.harness import Server, wait_for

pytestmark = PATIENT

ANALYSIS = """
import matplotlib.pyplot as plt, pandas as pd
sales = pd.DataFrame({"day": pd.to_datetime(["2030-01-01", None, "2030-01-03"]), "sold": [3, 5, 4]})
plt.plot(sales.sold, label="sold")
plt.title("売上")
plt.show()
sales
"""
LIBRARIES = """aiohttp, bokeh, bs4, cv2, docx, gensim, imageio, joblib, kaleido, librosa, nltk, numba, openpyxl, plotly,
pytest, pytz, requests, scipy, seaborn, skimage, sklearn, soundfile, spacy, sympy, textblob, xarray, xlrd"""
AWKWARD = 'it\'s "$HOME" `a` \\n %s !b\n\té'

# How each language keeps a value, prints it, prints the variable V, fails, and announces a long wait.
JAVASCRIPT = (
    "const x = 41",
    "console.log(x + 1)",
    "process.stdout.write(process.env.V); undefined",
    "throw new Error('boom')",
    "console.log('waiting'); while (true);",
)
CODE = {
    "python": (
        "x = 41",
        "print(x + 1)",
        "import os; print(os.environ['V'], end='')",
        "raise ValueError('boom')",
        "import time; print('waiting'); time.sleep(600)",
    ),
    "javascript": JAVASCRIPT,
    "typescript": ("const x: number = 41", *JAVASCRIPT[1:4], "console.log('waiting'); await new Promise(() => {})"),
    "bash": ("x=41", "echo $((x + 1))", 'printf %s "$V"', "echo boom; false", "echo waiting; sleep 600"),
    "r": ("x <- 41", "cat(x + 1)", "cat(Sys.getenv('V'))", "stop('boom')", "message('waiting'); Sys.sleep(600)"),
    "java": (
        "int x = 41;",
        "System.out.println(x + 1);",
        'System.out.print(System.getProperty("V"));',
        'throw new RuntimeException("boom");',
        'System.out.println("waiting"); Thread.sleep(600000);',
    ),
}


class HangUp(Exception):
    pass


def hang_up(_):
    raise HangUp


def printed(execution):
    assert not execution.error, execution.error
    return "".join(execution.logs.stdout)


def wait_for_end(sandbox, pid):
    wait_for(lambda: not sandbox.files.exists(f"/proc/{pid}"), f"process {pid} to end")


@pytest.fixture(scope="module")
def interpreter(server):
    with create(Sandbox, envs={"V": "of the sandbox"}) as sandbox:
        yield sandbox


def test_an_analysis_returns_its_table_and_its_chart(interpreter):
    execution = interpreter.run_code(ANALYSIS)
    figure, table = execution.results
    assert table.data == {"day": ["2030-01-01T00:00:00", None, "2030-01-03T00:00:00"], "sold": [3, 5, 4]}
    assert table.is_main_result and "<table" in table.html
    assert (figure.chart.type, figure.chart.title) == ("line", "売上")
    assert [y for _, y in figure.chart.elements[0].points] == [3, 5, 4]
    assert base64.b64decode(figure.png).startswith(b"\x89PNG")
    assert execution.logs.stderr == []


def test_reading_a_chart_adds_nothing_to_stderr(interpreter):
    execution = interpreter.run_code("import matplotlib.pyplot as p; p.imshow([[1, 2]]); p.colorbar(); p.show()")
    assert execution.results[0].png and execution.logs.stderr == []


def test_the_js_sdk(interpreter):
    run_js("interpreter.test.mjs")


def test_the_libraries_import(interpreter):
    assert printed(interpreter.run_code(f"import {LIBRARIES.replace(chr(10), ' ')}")) == ""


def test_other_results(interpreter):
    assert interpreter.run_code("'text'").text == "text"
    assert interpreter.run_code("{'a': [1, float('nan')]}").results[0].json == {"a": [1, None]}
    assert interpreter.run_code("display({'x/y': 'z'}, raw=True)").results[0].extra == {"x/y": "z"}
    pictures = interpreter.run_code("from PIL import Image; i = Image.new('L', (4, 4)); i.show(); i.save('i.png')")
    assert [bool(result.png) for result in pictures.results] == [True, True]
    plot = interpreter.run_code("import plotly.express as px; px.line(y=[1, 2]).show()")
    assert "application/vnd.plotly.v1+json" in plot.results[-1].extra
    assert interpreter.run_code("plot(1:3)", language="r").results[0].png


@pytest.mark.parametrize("language", CODE)
def test_a_language_keeps_state_through_errors_and_interrupts(interpreter, language):
    keep, show, _, fail, wait = CODE[language]
    first = interpreter.run_code(keep, language=language)
    failed = interpreter.run_code(fail, language=language)
    assert failed.error and "boom" in failed.error.value + "".join(failed.logs.stdout)
    assert "\x1b" not in failed.error.traceback
    assert failed.execution_count == first.execution_count + 1
    with pytest.raises(HangUp):
        interpreter.run_code(wait, language=language, on_stdout=hang_up, on_stderr=hang_up)
    assert printed(interpreter.run_code(show, language=language, timeout=60)).strip() == "42"


@pytest.mark.parametrize("language", CODE)
def test_a_variable_lasts_for_its_run(interpreter, language):
    code = CODE[language][2]
    end = "\n" if language == "bash" else ""  # Its kernel ends every line.
    assert printed(interpreter.run_code(code, language=language, envs={"V": AWKWARD})) == AWKWARD + end
    assert printed(interpreter.run_code(code, language=language)) == "of the sandbox" + end


def test_a_context_outlives_exit_and_incomplete_code(interpreter):
    assert interpreter.run_code("stays = 1; exit(); stays = 2").error.name == "SystemExit"
    assert interpreter.run_code("import time; time.sleep(0.5); stays").text == "1"
    assert "incomplete" in interpreter.run_code("if true; then", language="bash").error.value
    assert printed(interpreter.run_code("echo fine", language="bash")) == "fine\n"


def test_java_prints_its_newline_apart(interpreter):
    assert interpreter.run_code('System.out.println("line")', language="java").logs.stdout == ["line", "\n"]


def test_javascript_imports_and_awaits(interpreter):
    def run(code, language="js"):
        execution = interpreter.run_code(code, language=language)
        return execution.error or execution.text

    run("import path, { join as glue } from 'node:path'; import * as os from 'os'")
    assert run("glue(path.sep, os.platform(), (await import('path')).basename('a/b'))") == "/linux/b"
    assert run("const again = 1") is None and run("const again = 2; Promise.resolve({ again })") == "{ again: 2 }"
    assert run("export enum Size { Small, Large }; import type { Stats } from 'fs'; Size.Large", "ts") == "1"
    assert run("const broken: = 1", "ts").name == "SyntaxError"


def test_contexts(interpreter):
    context = interpreter.create_code_context(cwd="/tmp")
    assert interpreter.run_code("import os; mine = os.getcwd(); mine", context=context).text == "/tmp"
    assert interpreter.run_code("mine").error.name == "NameError"
    assert interpreter.list_code_contexts()[-1] == context

    started = Event()
    with ThreadPoolExecutor() as pool:
        run = pool.submit(interpreter.run_code, CODE["python"][4], context=context, on_stdout=lambda _: started.set())
        assert started.wait(60)
        interpreter.restart_code_context(context)
        assert run.result().error.name == "KernelError"
    assert interpreter.run_code("mine", context=context).error.name == "NameError"

    interpreter.remove_code_context(context)
    with pytest.raises(NotFoundException):
        interpreter.run_code("1", context=context)


def test_bad_requests_are_refused_by_name(interpreter):
    with pytest.raises(SandboxException, match="no kernel for 'cobol'"):
        interpreter.run_code("1", language="cobol")
    with pytest.raises(SandboxException, match="/nowhere is not a directory"):
        interpreter.create_code_context(cwd="/nowhere")
    with pytest.raises(SandboxException, match="'A=B'"):
        interpreter.run_code("1", envs={"A=B": "c"})


def test_a_kernel_that_runs_out_of_memory_comes_back(server):
    with create(Sandbox) as sandbox:
        assert sandbox.get_info().memory_mb == 2048
        assert sandbox.run_code("b'1' * (3 << 30)").error.name == "KernelError"
        assert sandbox.run_code("1 + 1").text == "2"


@pytest.mark.parametrize("signal", ["KILL", "TERM"])
def test_a_killed_service_comes_back_and_leaves_no_kernel_behind(server, signal):
    with create(Sandbox) as sandbox:
        java = sandbox.run_code("ProcessHandle.current().pid()", language="java").text
        for _ in range(2):
            python, service = json.loads(sandbox.run_code("import os; [os.getpid(), os.getppid()]").text)
            sandbox.commands.run(f"kill -{signal} {service}", user="root")
            wait_for_end(sandbox, python)
            wait_for_end(sandbox, java)
            wait_for(lambda: sandbox.commands.run("ss -Hltn sport 49999").stdout, "the port")
            assert sandbox.run_code("1 + 1").text == "2"


@pytest.mark.container_only("a VM's memory can always be saved")
def test_the_first_run_waits_for_a_service_that_has_to_start(interpreter):
    with Server("snapshots: {criu: none}") as server, create(Sandbox, **server.sdk_options) as sandbox:
        assert sandbox.run_code("1 + 1").text == "2"


def test_sandboxes_start_warm_and_share_no_random_state(server):
    draw = "import os, random; random.random(), os.getpid()"
    with create(Sandbox) as one, create(Sandbox) as other:
        numbers, pids = zip(*(sandbox.run_code(draw).text.split(",") for sandbox in (one, other)), strict=True)
        assert numbers[0] != numbers[1] and pids[0] == pids[1]

        one.run_code("import numpy; kept = numpy.random.rand()")
        with create(Sandbox, one.create_snapshot().snapshot_id) as copy:
            assert copy.run_code("kept").text == one.run_code("kept").text
            assert copy.run_code("numpy.random.rand()").text != one.run_code("numpy.random.rand()").text


ORIGINS = {
    "template": lambda: Template().from_template("code-interpreter-v1"),
    "image": lambda: Template().from_image("e2bdev/code-interpreter:latest"),
    "dockerfile": lambda: Template().from_dockerfile("FROM e2bdev/code-interpreter:latest\nRUN true"),
}


@pytest.mark.parametrize("origin", ORIGINS)
def test_packages_of_a_derived_template_reach_the_kernels(interpreter, origin):
    # Debian has an older escape-string-regexp, which is no ES module.
    template = ORIGINS[origin]().pip_install("cowsay").npm_install("escape-string-regexp", g=True).npm_install("dayjs")
    if origin == "dockerfile":  # As E2B's older guides have it.
        template = template.set_start_cmd("sudo /root/.jupyter/start-up.sh", "curl -sf localhost:49999/health")
    Template.build(template, origin)
    with create(Sandbox, origin) as sandbox:
        assert sandbox.run_code("import cowsay; cowsay.__name__").text == "cowsay"
        assert sandbox.run_code("require('dayjs')(0).year()", language="js").text == "1970"
        assert sandbox.run_code("import quote from 'escape-string-regexp'; quote('a')", language="ts").text == "a"


def test_a_build_that_breaks_the_kernel_says_how(interpreter):
    with pytest.raises(BuildException, match="No module named 'ipykernel'"):
        Template.build(ORIGINS["template"]().run_cmd("pip uninstall --yes ipykernel"), "broken")


def test_packages_that_a_sandbox_adds_reach_running_kernels(interpreter):
    with Sandbox.create(metadata={"alcove.egress": "packages"}) as sandbox:
        assert sandbox.run_code("import cowsay").error and sandbox.run_code("require('dayjs')", language="js").error
        sandbox.commands.run("pip install cowsay && npm install --no-audit dayjs", timeout=300)
        assert sandbox.run_code("import cowsay; cowsay.__name__").text == "cowsay"
        assert sandbox.run_code("require('dayjs')(0).year()", language="js").text == "1970"
