"""Turns the executor's raw events for one command into masked events for Codex. No I/O.

Each event has a sequence number, `seq`, and Codex expects these to have no gaps. Masking merges
some events and holds others back, so the outgoing events get new numbers.
"""

import base64
from collections import deque

from codex_discussion_mcp.masking.masker import MaskedStream, Masker
from codex_discussion_mcp.util.wire import Json

KEPT_BYTES = 2**20  # How much recent output is kept for `process/read`. The executor keeps as much.
# Output can arrive after a command's exit event, but Codex stops listening soon after that event.
# The exit event is therefore held back for this long, or until the command's output is closed.
EXIT_HELD_SECONDS = 0.1


class CommandOutput:
    """One command's output. Pass raw events to `receive`, and get masked ones from `release`."""

    def __init__(self, process_id: str, masker: Masker) -> None:
        self.raw_seq = 0  # The executor's sequence number of the last event that was processed.
        self.exit: Json | None = None  # The exit event's parameters, once the command has exited.
        self.exit_due: float | None = None  # When to send the exit event, while it is held back.
        self.is_closed = False  # Whether all output has arrived.
        self._process_id = process_id
        self._masker = masker
        # The executor sends from several tasks, so events can arrive out of order. They wait here.
        self._raw_by_seq: dict[int, Json] = {}
        self._streams: dict[str, MaskedStream] = {}  # By name, such as "stdout".
        self._seq = 0  # The sequence number of the last outgoing event.
        self._recent_chunks: deque[Json] = deque()  # Masked output, for `read`.
        self._recent_bytes = 0
        self._outgoing: list[Json] = []

    def receive(self, event: Json) -> None:
        self._raw_by_seq[event["params"]["seq"]] = event

    def release(self, now: float) -> list[Json]:
        """Process the received events in order, and return those that are ready for Codex."""
        stream = ""
        # Consecutive chunks of one stream are joined, since one large piece is masked much faster.
        joined = bytearray()
        while self.raw_seq + 1 in self._raw_by_seq:
            self.raw_seq += 1
            event = self._raw_by_seq.pop(self.raw_seq)
            params = event["params"]
            if params.get("stream") != stream:
                self._mask_and_add(stream, bytes(joined))
                stream = params.get("stream", "")
                joined.clear()
            if event["method"] == "process/output":
                joined += base64.b64decode(params["chunk"])
            elif event["method"] == "process/exited":
                self.exit = {key: params.get(key) for key in ("exitCode", "sandboxDenied")}
                self.exit_due = now + EXIT_HELD_SECONDS
            else:  # The event is "process/closed".
                self._close()
        self._mask_and_add(stream, bytes(joined))
        if self.exit_due is not None and now >= self.exit_due:
            self._release_exit()
        events = self._outgoing
        self._outgoing = []
        return events

    def has_news(self, after_seq: int) -> bool:
        """Return whether a read of the events after `after_seq` can be answered without waiting."""
        return self.is_closed or self._seq > after_seq

    def read(self, after_seq: int) -> Json:
        """Return the answer to `process/read`, which Codex calls when it has fallen behind."""
        reported_exit: Json = {}
        if self.exit and self.exit_due is None:
            reported_exit = self.exit
        return {
            "chunks": [chunk for chunk in self._recent_chunks if chunk["seq"] > after_seq],
            "nextSeq": self._seq + 1,
            "exited": bool(reported_exit),
            "exitCode": reported_exit.get("exitCode"),
            "closed": self.is_closed,
            "failure": None,
            "sandboxDenied": bool(reported_exit.get("sandboxDenied")),
        }

    def _mask_and_add(self, stream: str, data: bytes) -> None:
        if not data:
            return
        if stream not in self._streams:
            self._streams[stream] = MaskedStream(self._masker)
        self._add_output(stream, self._streams[stream].feed(data))

    def _add_output(self, stream: str, masked: bytes) -> None:
        if not masked:
            return
        chunk = {"stream": stream, "chunk": base64.b64encode(masked).decode()}
        self._add_event("process/output", chunk)
        self._recent_chunks.append({"seq": self._seq, **chunk})
        self._recent_bytes += len(chunk["chunk"])
        while self._recent_bytes > KEPT_BYTES and len(self._recent_chunks) > 1:
            oldest = self._recent_chunks.popleft()
            self._recent_bytes -= len(oldest["chunk"])

    def _close(self) -> None:
        for name, stream in self._streams.items():
            self._add_output(name, stream.close())
        self._release_exit()
        self.is_closed = True
        self._add_event("process/closed", {})

    def _release_exit(self) -> None:
        """Queue the exit event, if one is being held back."""
        if self.exit and self.exit_due is not None:
            self.exit_due = None
            self._add_event("process/exited", self.exit)

    def _add_event(self, method: str, params: Json) -> None:
        self._seq += 1
        address = {"processId": self._process_id, "seq": self._seq}
        self._outgoing.append({"method": method, "params": address | params})
