"""JSON-RPC with one app-server: bytes are fed in, and written out through a callback."""

import asyncio
import itertools
import json
import logging
from collections.abc import Callable

from codex_discussion_mcp import wire
from codex_discussion_mcp.codex.refusals import translate
from codex_discussion_mcp.errors import DiscussionError
from codex_discussion_mcp.wire import Json

MAX_LINE_BYTES = 64 * 2**20
REQUEST_SECONDS = 30

_DECLINED: dict[str, Json] = {
    "item/commandExecution/requestApproval": {"decision": "decline"},
    "item/fileChange/requestApproval": {"decision": "decline"},
    "item/permissions/requestApproval": {"permissions": {}},
    "item/tool/requestUserInput": {"answers": {}},
    "mcpServer/elicitation/request": {"action": "decline"},
}
_UNSUPPORTED = {"code": -32601, "message": "Declined: this client is read-only."}

log = logging.getLogger(__name__)


class Connection:
    """`on_fault` hears that Codex can no longer be trusted; the owner must then end it."""

    def __init__(
        self,
        write: Callable[[bytes], None],
        on_notification: Callable[[str, Json], None],
        on_fault: Callable[[DiscussionError], None],
    ) -> None:
        self._write = write
        self._on_notification = on_notification
        self._on_fault = on_fault
        self._lines = wire.LineSplitter(MAX_LINE_BYTES)
        self._ids = itertools.count(1)
        self._pending: dict[int, asyncio.Future[Json | DiscussionError]] = {}
        self._closed: DiscussionError | None = None
        self._trusted = True

    async def request(self, method: str, params: Json) -> Json:
        if self._closed:
            raise self._closed
        request_id = self.post(method, params)
        reply = self._pending[request_id] = asyncio.get_running_loop().create_future()
        try:
            # Counted in ticks, not by the clock: an hour of system sleep is one tick.
            for _ in range(REQUEST_SECONDS):
                await asyncio.wait([reply], timeout=1)
                if reply.done():
                    return _result(method, reply.result())
        finally:
            del self._pending[request_id]
        silence = DiscussionError(
            "RPC_TIMEOUT",
            f"Codex was unresponsive: it did not answer {method} in {REQUEST_SECONDS} s.",
            kind="unresponsive",
        )
        self._on_fault(silence)
        raise DiscussionError(silence.code, f"{silence} It was stopped. Try again.")

    def post(self, method: str, params: Json) -> int:
        """Send a request without waiting for its answer."""
        request_id = next(self._ids)
        self._send({"id": request_id, "method": method, "params": params})
        return request_id

    def notify(self, method: str) -> None:
        self._send({"method": method})

    def feed(self, data: bytes) -> None:
        for line in self._lines.feed(data):
            if isinstance(line, wire.Oversized):
                self._broken("a line of over 64 MiB")
            elif self._trusted:
                self._receive(line)
        if self._lines.overflowing:
            self._broken("a line of over 64 MiB")

    def close(self, reason: DiscussionError) -> None:
        self._closed = reason
        for reply in self._pending.values():
            if not reply.done():
                reply.set_result(reason)

    def _send(self, message: Json) -> None:
        self._write(wire.encode(message) + b"\n")

    def _receive(self, line: bytes) -> None:
        try:
            message = json.loads(wire.decode(line))
        except (ValueError, RecursionError):
            log.debug("Codex printed: %r", line[:200])  # A launcher's banner, most often.
            return
        match message:
            case {"id": request_id, "method": str(method)}:
                answer = _DECLINED.get(method)
                body = {"result": answer} if answer else {"error": _UNSUPPORTED}
                self._send({"id": request_id, **body})
            case {"method": str(method), "params": dict(params)}:
                try:
                    self._on_notification(method, params)
                except (KeyError, TypeError, ValueError, AttributeError):
                    # Skipping it could skip a turn's end, and that is a silent hang.
                    log.debug("Unreadable %s", method, exc_info=True)
                    self._broken(f"an unreadable {method}")
            case {"id": int(request_id)}:
                if (reply := self._pending.get(request_id)) and not reply.done():
                    reply.set_result(message)

    def _broken(self, what: str) -> None:
        self._trusted = False  # After a gap, a later "completed" would vouch for missing text.
        self._on_fault(DiscussionError("PROTOCOL_ERROR", f"Codex sent {what}.", kind="protocol"))


def _result(method: str, reply: Json | DiscussionError) -> Json:
    match reply:
        case DiscussionError():
            raise reply
        case {"result": dict(result)}:
            return result
        case {"error": {"message": str(message)}}:
            raise translate(method, message)
    raise unreadable(method)


def unreadable(method: str) -> DiscussionError:
    return DiscussionError(
        "PROTOCOL_ERROR",
        f"Codex's answer to {method} has an unknown form. Update Codex and this server.",
    )
