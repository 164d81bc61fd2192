"""A Responses API endpoint on loopback that says what it is told to. It infers nothing."""

import itertools
import json
import re
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

Json = dict[str, Any]
USAGE = {
    "input_tokens": 100,
    "input_tokens_details": {"cached_tokens": 40},
    "output_tokens": 10,
    "total_tokens": 110,
}
_serial = itertools.count()


@dataclass(frozen=True)
class Request:
    """What Codex sent to the model."""

    body: Json

    @property
    def selection(self) -> tuple[str, str | None]:
        return self.body["model"], (self.body.get("reasoning") or {}).get("effort")

    def texts(self, role: str) -> list[str]:
        messages = (item for item in self.body["input"] if item.get("role") == role)
        return [part["text"] for m in messages for part in m.get("content", []) if "text" in part]

    @property
    def question(self) -> str:
        return self.texts("user")[-1]

    @property
    def tool_output(self) -> str:
        """What the last tool gave. Newer Codexes may add a message of their own after it."""
        output = next(item["output"] for item in reversed(self.body["input"]) if "output" in item)
        return output if isinstance(output, str) else "".join(p.get("text", "") for p in output)

    @property
    def running_cell(self) -> str | None:
        """After 30 s in one call, `exec` hands back to the model, which must then wait."""
        is_after_a_call = any("output" in item for item in self.body["input"][-2:])
        found = is_after_a_call and re.match(r"Script running with cell ID (\S+)", self.tool_output)
        return found[1] if found else None

    @property
    def command_output(self) -> str:
        """What the last command printed, without the report that Codex wraps around it."""
        output = self.tool_output.partition("Output:\n")[2] or self.tool_output
        return str(json.loads(output)["output"] if output.startswith('{"') else output).strip()

    @property
    def tools(self) -> str:
        """Every tool on offer, as JSON text. Newer models get theirs inside the input."""
        inline = [item for item in self.body["input"] if item.get("type") == "additional_tools"]
        return json.dumps([self.body.get("tools"), inline])


Step = Callable[[Request], Iterable[Json]]
"""Part of one response: the events to stream."""


class HttpError(Exception):
    """Raised by a step before its first event, to answer with this status instead."""

    def __init__(self, status: int, **error: object) -> None:
        self.status = status
        self.error = error


def say(
    text: str | Callable[[Request], str],
    *,
    phase: str | None = "final_answer",
    delta_size: int = 1000,
    after_delta: Callable[[], object] = lambda: None,
) -> Step:
    def events(request: Request) -> Iterator[Json]:
        whole = text if isinstance(text, str) else text(request)
        item = {"type": "message", "role": "assistant", "id": f"m{next(_serial)}", "phase": phase}
        yield {"type": "response.output_item.added", "item": item | {"content": []}}
        for start in range(0, len(whole), delta_size):
            delta = whole[start : start + delta_size]
            yield {"type": "response.output_text.delta", "item_id": item["id"], "delta": delta}
            after_delta()
        yield _done(item | {"content": [{"type": "output_text", "text": whole}]})

    return events


def call(name: str, arguments: Json | str, **extra: str) -> Step:
    """Call one of Codex's tools, in the form that this model was offered it."""

    def events(request: Request) -> Iterator[Json]:
        text = json.dumps(arguments)
        if f"tools: {{ {name}(" in request.tools:
            yield from evaluate(f"await tools.{name}({text})")(request)
        else:
            item = {"type": "function_call", "call_id": f"c{next(_serial)}", **extra}
            yield _done(item | {"name": name, "arguments": text})

    return events


def evaluate(javascript: str) -> Step:
    """Newer models reach their tools through JavaScript."""
    code = f"text(JSON.stringify({javascript}))"
    item = {"type": "custom_tool_call", "name": "exec", "input": code}
    return lambda _: [_done(item | {"call_id": f"c{next(_serial)}"})]


def run(command: str, **arguments: object) -> Step:
    return call("exec_command", {"cmd": command, "login": False, **arguments})


def _done(item: Json) -> Json:
    return {"type": "response.output_item.done", "item": item}


class ScriptedModel(ThreadingHTTPServer):
    """Answers each request with the next scripted response, or else with `default`."""

    request_queue_size = 128

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.requests: list[Request] = []
        self.default: Step = say(lambda request: f"echo: {request.question}")
        self.headers: dict[str, str] = {}
        self._script: deque[list[Step]] = deque()

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_port}/v1"

    def script(self, *responses: Step | list[Step]) -> None:
        self._script.extend(r if isinstance(r, list) else [r] for r in responses)

    def respond(self, request: Request) -> Iterator[Json]:
        if cell := request.running_cell:
            steps = [call("wait", {"cell_id": cell})]
        else:
            steps = self._script.popleft() if self._script else [self.default]
        self.requests.append(request)
        for step in steps:
            yield from step(request)
        yield {"type": "response.completed", "response": {"id": "r", "usage": USAGE}}

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: ScriptedModel
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        with suppress(ConnectionError, json.JSONDecodeError):  # Codex hung up, or a step did.
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            events = self.server.respond(Request(body))
            try:
                first = next(events)
            except HttpError as refusal:
                self._begin(refusal.status, "application/json")
                self.wfile.write(json.dumps({"error": refusal.error}).encode())
                return
            self._begin(200, "text/event-stream")
            created = {"type": "response.created", "response": {"id": "r"}}
            for event in itertools.chain([created, first], events):
                self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())

    def _begin(self, status: int, content_type: str) -> None:
        self.send_response(status)
        for name, value in {"Content-Type": content_type, **self.server.headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, format: str, *args: object) -> None:
        pass
