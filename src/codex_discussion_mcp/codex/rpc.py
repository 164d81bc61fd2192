"""The JSON-RPC connection to one `codex app-server` process.

This module does no I/O. The process's owner feeds in the bytes that it reads, and gives a callback
that writes.
"""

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
# Captures the request's id from the start of a response, such as `{"id":12,"result"`.
_ANSWER_ID = re.compile(rb'\{"id": ?(\d+), ?"result"')

# Our answer to each request in which Codex asks for an approval or for the user's input.
_DECLINED: dict[str, Json] = {
    "item/commandExecution/requestApproval": {"decision": "decline"},
    "item/fileChange/requestApproval": {"decision": "decline"},
    "item/permissions/requestApproval": {"permissions": {}},
    "item/tool/requestUserInput": {"answers": {}},
    "mcpServer/elicitation/request": {"action": "decline"},
}
# Our answer to any request that we do not know. The code is JSON-RPC's "method not found".
_UNSUPPORTED = {"code": -32601, "message": "Declined: this client is read-only."}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Unmasked:
    """Wraps a value that is sent to Codex unchanged, such as a path, a model's name or an API key.

    In every other string that we send, whatever looks like a secret is masked.
    """

    value: object


class TooLongError(DiscussionError):
    """An answer from Codex exceeded MAX_LINE_BYTES. A request for a smaller page may succeed."""


class Connection:
    """Matches answers to requests, passes notifications on, and declines every approval.

    `on_fault` is called when Codex stops answering or breaks the protocol. The connection's owner
    must then end the process.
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
        self._close_reason: DiscussionError | None = None
        self._trusted = True  # False once a message has been lost. Later ones are then ignored.
        self.has_abandoned_request = False  # A request was cancelled, or timed out, unanswered.
        self.masker = Masker()

    async def request(self, method: str, params: Json | None) -> Json:
        """Send a request and return its result. Raise DiscussionError on an error or a timeout."""
        if self._close_reason:
            raise self._close_reason
        request_id = self.post(method, params)
        reply = asyncio.get_running_loop().create_future()
        self._pending[request_id] = reply
        try:
            # The timeout is counted in short waits, so that the machine's sleep uses up only one.
            for _ in range(timing.REQUEST_TICKS):
                await asyncio.wait([reply], timeout=timing.TICK)
                if reply.done():
                    return _result(method, reply.result())
        finally:
            del self._pending[request_id]
            if not reply.done():
                self.has_abandoned_request = True
        seconds = timing.REQUEST_TICKS * timing.TICK
        timeout_error = DiscussionError(
            "RPC_TIMEOUT",
            f"Codex was unresponsive: it did not answer {method} in {seconds:g} s.",
            kind="unresponsive",
        )
        self._on_fault(timeout_error)
        advice = "Try again. If you sent a message, read the discussion first: it may be there."
        raise DiscussionError(timeout_error.code, f"{timeout_error} It was stopped. {advice}")

    def post(self, method: str, params: Json | None) -> int:
        """Send a request without waiting for its answer, and return the request's id."""
        request_id = next(self._ids)
        self._send({"id": request_id, "method": method, "params": params})
        return request_id

    def answer(self, request_id: object, result: Json) -> None:
        """Answer a request that Codex has sent to us."""
        self._send({"id": request_id, "result": result})

    def notify(self, method: str) -> None:
        self._send({"method": method})

    def feed(self, data: bytes) -> None:
        """Process bytes from Codex's stdout. They may end in the middle of a line."""
        for line in self._lines.feed(data):
            if isinstance(line, wire.Oversized):
                self._receive_oversized(line.head)
            elif self._trusted:
                self._receive(line)
        # Report a line as soon as it is too long, without waiting for its end.
        head = self._lines.overflowing
        if head:
            self._receive_oversized(head)

    def close(self, reason: DiscussionError) -> None:
        """Fail all pending and future requests with `reason`."""
        self._close_reason = reason
        for request_id in self._pending:
            self._resolve(request_id, reason)

    def _resolve(self, request_id: int, answer: Json | DiscussionError) -> None:
        reply = self._pending.get(request_id)
        if reply and not reply.done():
            reply.set_result(answer)

    def _receive_oversized(self, head: bytes) -> None:
        """Handle a line that is too long to keep, given its first bytes.

        An oversized answer fails only its own request. Any other line may be an event that a turn
        needs, so its loss is a fault of the whole connection.
        """
        answer = _ANSWER_ID.match(head)
        if answer:
            too_long = TooLongError(
                "PROTOCOL_ERROR", "Codex's answer is over 64 MiB, too large to read."
            )
            self._resolve(int(answer[1]), too_long)
        else:
            self._report_lost_message("a line of over 64 MiB")

    def _send(self, message: Json) -> None:
        """Mask the secrets in a message, and write it. Every message to Codex goes through here."""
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
            # A line that is not JSON is most often the banner of a script that launches Codex.
            log.debug("Codex printed: %r", line[:200])
            return
        match message:
            case {"id": request_id, "method": "item/tool/call" as method, "params": dict(params)}:
                # A call of one of our tools is passed on as an event, and answered later.
                self._dispatch(method, params | {"requestId": request_id})
            case {"id": request_id, "method": str(method)}:
                answer = _DECLINED.get(method)
                body = {"result": answer} if answer else {"error": _UNSUPPORTED}
                self._send({"id": request_id, **body})
            case {"method": str(method), "params": dict(params)}:
                self._dispatch(method, params)
            case {"id": int(request_id)}:
                self._resolve(request_id, message)

    def _dispatch(self, method: str, params: Json) -> None:
        try:
            self._on_notification(method, params)
        except MALFORMED:
            # The notification may be a turn's end. If we skipped it, the turn would hang.
            log.debug("Unreadable %s", method, exc_info=True)
            self._report_lost_message(f"a message that this server cannot read ({method})")

    def _report_lost_message(self, what: str) -> None:
        # Ignore all later messages. Otherwise a turn could end as "completed" with text missing.
        self._trusted = False
        self._on_fault(DiscussionError("PROTOCOL_ERROR", f"Codex sent {what}.", kind="protocol"))


def _result(method: str, reply: Json | DiscussionError) -> Json:
    """Return the result in a response, or raise the error that the response stands for."""
    match reply:
        case DiscussionError():
            raise reply
        case {"result": dict(result)}:
            return result
        case {"error": {"message": str(message)}}:
            raise translate(method, message)
    raise unreadable(method)


def unreadable(method: str) -> DiscussionError:
    """Return the error for an answer to `method` that does not have the expected form."""
    return DiscussionError(
        "PROTOCOL_ERROR",
        f"This server cannot read Codex's answer to {method}. Update Codex and this server.",
    )
