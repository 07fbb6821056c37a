"""Turns Jupyter's messages into the lines of a reply to /execute."""

import json
import re
import time
from typing import Any

from .kernel import Message

Event = dict[str, Any]

COLOUR = re.compile(r"\x1b\[[0-9;]*m")
FORMATS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
    "e2b/data": "data",
    "e2b/chart": "chart",
}


def error_event(name: str, value: str, traceback: str = "") -> Event:
    return {"type": "error", "name": name, "value": value, "traceback": COLOUR.sub("", traceback)}


def result_event(bundle: dict[str, Any], is_main: bool) -> Event:
    event = {FORMATS[kind]: value for kind, value in bundle.items() if kind in FORMATS}
    text = event.get("text")
    if isinstance(text, str) and len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        event["text"] = text[1:-1]  # The SDKs' users expect a string without the quotes of its representation.
    extra = {kind: value for kind, value in bundle.items() if kind not in FORMATS}
    return {"type": "result", "is_main_result": is_main, **event, "extra": extra}


def event_of(message: Message) -> Event | None:
    content = message["content"]
    match message["msg_type"], content.get("status"):
        case "stream", _ if content["text"]:
            return {"type": content["name"], "text": content["text"], "timestamp": time.time_ns()}
        case ("execute_result" | "display_data") as kind, _:
            return result_event(content["data"], is_main=kind == "execute_result")
        case ("error", _) | ("execute_reply", "error"):
            traceback = "\n".join(content.get("traceback") or ())
            return error_event(content.get("ename") or "Error", content.get("evalue") or "", traceback)
        case "execute_reply", "abort" | "aborted":
            return error_event("ExecutionAborted", "The execution was interrupted")
    return None


def split_off_newline(event: Event) -> list[Event]:
    if event["type"] not in ("stdout", "stderr") or not event["text"][1:].endswith("\n"):
        return [event]
    return [{**event, "text": event["text"][:-1]}, {**event, "text": "\n"}]


def encode(event: Event) -> str:
    try:
        return json.dumps(event, allow_nan=False) + "\n"
    except ValueError:  # JavaScript cannot parse NaN.
        return encode(json.loads(json.dumps(event), parse_constant=lambda _: None))
