"""JSON-RPC with one app-server: bytes are fed in, and written out through a callback."""

import asyncio
import itertools
import json
import logging
import re
from collections.abc import Callable
from dataclasses import dataclass

from codex_discussion_mcp.codex.refusals import translate
from codex_discussion_mcp.masking.masker import Masker
from codex_discussion_mcp.util import timing, wire
from codex_discussion_mcp.util.errors import DiscussionError
from codex_discussion_mcp.util.wire import MALFORMED, Json

MAX_LINE_BYTES = 64 * 2**20
_ANSWER_ID = re.compile(rb'\{"id": ?(\d+), ?"result"')

_DECLINED: dict[str, Json] = {
    "item/commandExecution/requestApproval": {"decision": "decline"},
    "item/fileChange/requestApproval": {"decision": "decline"},
    "item/permissions/requestApproval": {"permissions": {}},
    "item/tool/requestUserInput": {"answers": {}},
    "mcpServer/elicitation/request": {"action": "decline"},
}
_UNSUPPORTED = {"code": -32601, "message": "Declined: this client is read-only."}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Unmasked:
    """A value that Codex needs as it is, such as a path, a model's name or the login's key."""

    value: object


class TooLongError(DiscussionError):
    """One answer of Codex's was over the limit. A request for a smaller page may succeed."""


class Connection:
    """Matches answers to requests, passes events on, and declines every approval.

    `on_fault` hears that Codex can no longer be trusted. The owner must then end it.
    """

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
        self.has_abandoned_request = False
        self.masker = Masker()

    async def request(self, method: str, params: Json | None) -> Json:
        if self._closed:
            raise self._closed
        request_id = self.post(method, params)
        reply = self._pending[request_id] = asyncio.get_running_loop().create_future()
        try:
            for _ in range(timing.REQUEST_TICKS):
                await asyncio.wait([reply], timeout=timing.TICK)
                if reply.done():
                    return _result(method, reply.result())
        finally:
            del self._pending[request_id]
            self.has_abandoned_request |= not reply.done()
        seconds = timing.REQUEST_TICKS * timing.TICK
        silence = DiscussionError(
            "RPC_TIMEOUT",
            f"Codex was unresponsive: it did not answer {method} in {seconds:g} s.",
            kind="unresponsive",
        )
        self._on_fault(silence)
        advice = "Try again. If you sent a message, read the discussion first: it may be there."
        raise DiscussionError(silence.code, f"{silence} It was stopped. {advice}")

    def post(self, method: str, params: Json | None) -> int:
        """Send a request without waiting for its answer."""
        request_id = next(self._ids)
        self._send({"id": request_id, "method": method, "params": params})
        return request_id

    def answer(self, request_id: object, result: Json) -> None:
        self._send({"id": request_id, "result": result})

    def notify(self, method: str) -> None:
        self._send({"method": method})

    def feed(self, data: bytes) -> None:
        for line in self._lines.feed(data):
            if isinstance(line, wire.Oversized):
                self._receive_oversized(line.head)
            elif self._trusted:
                self._receive(line)
        head = self._lines.overflowing
        if head:
            self._receive_oversized(head)

    def close(self, reason: DiscussionError) -> None:
        self._closed = reason
        for request_id in self._pending:
            self._resolve(request_id, reason)

    def _resolve(self, request_id: int, answer: Json | DiscussionError) -> None:
        reply = self._pending.get(request_id)
        if reply and not reply.done():
            reply.set_result(answer)

    def _receive_oversized(self, head: bytes) -> None:
        """An answer fails only its request. An event leaves a gap in a turn."""
        answer = _ANSWER_ID.match(head)
        if answer:
            too_long = TooLongError("PROTOCOL_ERROR", "Codex's answer is over 64 MiB.")
            self._resolve(int(answer[1]), too_long)
        else:
            self._broken("a line of over 64 MiB")

    def _send(self, message: Json) -> None:
        """Everything that goes to Codex passes here, so this is where keys are masked."""
        self._write(wire.encode(self._masked(message)) + b"\n")

    def _masked(self, value: object) -> object:
        if isinstance(value, str):
            return self.masker.mask(value)
        if isinstance(value, dict):
            return {name: self._masked(inner) for name, inner in value.items()}
        if isinstance(value, list | tuple):
            return [self._masked(inner) for inner in value]
        if isinstance(value, Unmasked):
            return value.value
        return value

    def _receive(self, line: bytes) -> None:
        try:
            message = json.loads(wire.decode(line))
        except (ValueError, RecursionError):
            log.debug("Codex printed: %r", line[:200])  # A launcher's banner, most often.
            return
        match message:
            case {"id": request_id, "method": "item/tool/call" as method, "params": dict(params)}:
                self._notify(method, params | {"requestId": request_id})
            case {"id": request_id, "method": str(method)}:
                answer = _DECLINED.get(method)
                body = {"result": answer} if answer else {"error": _UNSUPPORTED}
                self._send({"id": request_id, **body})
            case {"method": str(method), "params": dict(params)}:
                self._notify(method, params)
            case {"id": int(request_id)}:
                self._resolve(request_id, message)

    def _notify(self, method: str, params: Json) -> None:
        try:
            self._on_notification(method, params)
        except MALFORMED:
            # Skipping it could skip a turn's end, and that is a silent hang.
            log.debug("Unreadable %s", method, exc_info=True)
            self._broken(f"an unreadable {method}")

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
