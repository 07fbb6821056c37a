"""IPython's kernel, with the results that E2B's SDKs know: tables, charts, JSON, and images that are saved.

It imports no large library, since all that it holds is restored at each start of a sandbox.
"""

import functools
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import orjson
from ipykernel.kernelapp import IPKernelApp
from ipykernel.zmqshell import ZMQInteractiveShell
from IPython.core.formatters import DisplayFormatter
from IPython.display import display
from PIL import Image, ImageShow
from traitlets.config import Config

Bundle = dict[str, Any]


def plain(value: object, fallback: Callable[[Any], object] | None = None) -> Any:
    return orjson.loads(orjson.dumps(value, fallback, orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS))


def is_a(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def plain_cell(cell: Any) -> object:
    if sys.modules["pandas"].isna(cell) is True:
        return None
    return cell.isoformat() if hasattr(cell, "isoformat") else str(cell)


def as_data(value: Any) -> Bundle:
    if is_a(value, "pandas", "DataFrame"):
        return {"e2b/data": plain({str(name): column.tolist() for name, column in value.items()}, plain_cell)}
    if is_a(value, "matplotlib.figure", "Figure"):
        from e2b_charts import chart_figure_to_dict

        with warnings.catch_warnings(action="ignore"):  # They are about its models, not the user's code.
            chart = chart_figure_to_dict(value)
        return {"e2b/chart": plain(chart, str)} if chart else {}
    return {"application/json": plain(value)} if isinstance(value, list | dict) else {}


def add_data(formatter: DisplayFormatter) -> None:
    format_as_usual = formatter.format

    def format_with_data(value: object, include: Any = None, exclude: Any = None) -> tuple[Bundle, Bundle]:
        bundle, metadata = format_as_usual(value, include, exclude)
        with suppress(Exception):  # What has no such form still has its text or its picture.
            bundle = as_data(value) | bundle if bundle else bundle
        return bundle, metadata

    formatter.format = format_with_data


def show_images() -> None:
    ImageShow.register(ImageShow.IPythonViewer, 0)
    save = Image.Image.save

    @functools.wraps(save)
    def save_and_show(image: Image.Image, fp: Any, *arguments: Any, **options: Any) -> None:
        save(image, fp, *arguments, **options)
        if isinstance(fp, str):
            display(image)

    Image.Image.save = save_and_show  # type: ignore[method-assign, assignment]


def reseed() -> None:
    """The service calls this when it finds itself in another sandbox."""
    for name in "random", "numpy.random":
        if name in sys.modules:
            sys.modules[name].seed()


def main() -> None:
    del sys.path[0]  # This directory. IPython adds the current one.
    config = Config()
    config.HistoryManager.enabled = False
    config.InteractiveShell.colors = "nocolor"
    config.PlainTextFormatter.max_seq_length = 0
    app = IPKernelApp.instance(config=config)
    app.initialize()
    shell: ZMQInteractiveShell = app.shell
    shell.reseed = reseed
    shell.ask_exit = sys.exit  # Else exit() would go on with the cell, and end the kernel during a later one.
    add_data(shell.display_formatter)
    show_images()
    app.start()


main()
