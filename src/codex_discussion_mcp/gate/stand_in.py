"""A local HTTP server that stands in for the model, so that the trial command costs no quota."""

import asyncio
import io
import json
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from http.client import parse_headers

from codex_discussion_mcp.util.wire import MALFORMED, Json

_HTTP_HEADER = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n"
# How long Codex waits for the command. After 30 s, it would ask the model whether to keep waiting.
_COMMAND_MILLISECONDS = 25_000


class StandInModel:
    """A scripted model that tells Codex to run one command, and records the result."""

    def __init__(self, command: str) -> None:
        self.was_asked = False  # Whether Codex has sent any request.
        self.result: str | None = None  # The command's result, as Codex sent it to the model.
        self._command = command
        self._path = f"/{secrets.token_hex(16)}"  # Other local programs cannot guess this URL.

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[str]:
        """Serve OpenAI's Responses API on a free loopback port, and yield its base URL."""
        server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        try:
            port = server.sockets[0].getsockname()[1]
            yield f"http://127.0.0.1:{port}{self._path}"
        finally:
            server.close()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, EOFError, asyncio.LimitOverrunError, *MALFORMED):
            first_line = await reader.readline()
            raw_headers = await reader.readuntil(b"\r\n\r\n")
            headers = parse_headers(io.BytesIO(raw_headers))
            if first_line.startswith(f"POST {self._path}/responses ".encode()):
                body = await reader.readexactly(int(headers["Content-Length"]))
                answer = self._answer(json.loads(body))
                writer.write(_HTTP_HEADER + _as_event_stream(answer))
        writer.close()

    def _answer(self, request: Json) -> Json:
        """Return a tool call that runs the command, or a last message once its result is in."""
        self.was_asked = True
        for item in request["input"]:
            if "output" in item:
                self.result = _text_of(item["output"])
                content = [{"type": "output_text", "text": "Done."}]
                return {"type": "message", "role": "assistant", "content": content}
        arguments = json.dumps({"cmd": self._command, "yield_time_ms": _COMMAND_MILLISECONDS})
        # Codex offers newer models one tool, `exec`, in which JavaScript calls the other tools.
        if "tools: { exec_command(" in json.dumps(request):
            code = f"text((await tools.exec_command({arguments})).output)"
            return {"type": "custom_tool_call", "call_id": "1", "name": "exec", "input": code}
        call = {"name": "exec_command", "arguments": arguments}
        return {"type": "function_call", "call_id": "1", **call}


def _text_of(output: str | list[Json]) -> str:
    if isinstance(output, str):
        return output
    return "".join(part.get("text", "") for part in output)


def _as_event_stream(item: Json) -> bytes:
    """Return the server-sent events of a response that consists of this one item."""
    events = [
        {"type": "response.created", "response": {"id": "1"}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": "1"}},
    ]
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()
