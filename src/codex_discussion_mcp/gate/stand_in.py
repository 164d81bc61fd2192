"""A stand-in for the model, on loopback. It asks Codex for one command, and keeps the result."""

import asyncio
import io
import json
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from http.client import parse_headers

from codex_discussion_mcp.util.wire import MALFORMED, Json

_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n"
_COMMAND_MILLISECONDS = 25_000  # After 30 s, Codex would ask the model whether to wait.


class StandInModel:
    def __init__(self, command: str) -> None:
        self.was_asked = False
        self.result: str | None = None  # What Codex has told the model about the command.
        self._command = command
        self._path = f"/{secrets.token_hex(16)}"

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[str]:
        """Gives the URL of a provider that speaks the Responses API."""
        server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        try:
            yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}{self._path}"
        finally:
            server.close()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, EOFError, asyncio.LimitOverrunError, *MALFORMED):
            first_line = await reader.readline()
            headers = parse_headers(io.BytesIO(await reader.readuntil(b"\r\n\r\n")))
            if first_line.startswith(f"POST {self._path}/responses ".encode()):
                body = await reader.readexactly(int(headers["Content-Length"]))
                writer.write(_HEAD + _as_stream(self._answer(json.loads(body))))
        writer.close()

    def _answer(self, request: Json) -> Json:
        self.was_asked = True
        for item in request["input"]:
            if "output" in item:
                self.result = _text_of(item["output"])
                content = [{"type": "output_text", "text": "Done."}]
                return {"type": "message", "role": "assistant", "content": content}
        arguments = json.dumps({"cmd": self._command, "yield_time_ms": _COMMAND_MILLISECONDS})
        if "tools: { exec_command(" in json.dumps(request):  # Newer models call through JavaScript.
            code = f"text((await tools.exec_command({arguments})).output)"
            return {"type": "custom_tool_call", "call_id": "1", "name": "exec", "input": code}
        call = {"name": "exec_command", "arguments": arguments}
        return {"type": "function_call", "call_id": "1", **call}


def _text_of(output: str | list[Json]) -> str:
    if isinstance(output, str):
        return output
    return "".join(part.get("text", "") for part in output)


def _as_stream(item: Json) -> bytes:
    events = [
        {"type": "response.created", "response": {"id": "1"}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": "1"}},
    ]
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()
