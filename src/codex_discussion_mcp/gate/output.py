"""One command's events, from the executor's raw ones to the masked ones that Codex gets. No I/O.

Codex expects events that are numbered without gaps. We join some and hold others back, so we
number them anew.
"""

import base64
from collections import deque

from codex_discussion_mcp.masking.masker import MaskedStream, Masker
from codex_discussion_mcp.util.wire import Json

KEPT_BYTES = 2**20  # For `process/read`. The executor keeps as much.
EXIT_HELD_SECONDS = 0.1


class CommandOutput:
    def __init__(self, process_id: str, masker: Masker) -> None:
        self.raw_seq = 0  # The executor's number of the last event that was taken in.
        self.exit: Json | None = None
        self.exit_due: float | None = None  # Set while the exit is held back.
        self.is_closed = False
        self._process_id = process_id
        self._masker = masker
        self._raw: dict[int, Json] = {}  # The executor sends from several tasks, so out of order.
        self._streams: dict[str, MaskedStream] = {}
        self._seq = 0
        self._kept: deque[Json] = deque()
        self._kept_bytes = 0
        self._events: list[Json] = []

    def receive(self, event: Json) -> None:
        self._raw[event["params"]["seq"]] = event

    def release(self, now: float) -> list[Json]:
        """The events that can go to Codex now."""
        stream = ""
        joined = bytearray()  # Masking one large piece is much faster than many small ones.
        while self.raw_seq + 1 in self._raw:
            self.raw_seq += 1
            event = self._raw.pop(self.raw_seq)
            params = event["params"]
            if params.get("stream") != stream:
                self._mask(stream, bytes(joined))
                stream = params.get("stream", "")
                joined.clear()
            if event["method"] == "process/output":
                joined += base64.b64decode(params["chunk"])
            elif event["method"] == "process/exited":
                # Codex stops listening soon after the exit, although output may still follow.
                self.exit = {key: params.get(key) for key in ("exitCode", "sandboxDenied")}
                self.exit_due = now + EXIT_HELD_SECONDS
            else:
                self._close()
        self._mask(stream, bytes(joined))
        if self.exit_due is not None and now >= self.exit_due:
            self._release_exit()
        events = self._events
        self._events = []
        return events

    def has_news(self, after_seq: int) -> bool:
        return self.is_closed or self._seq > after_seq

    def read(self, after_seq: int) -> Json:
        """The answer to `process/read`, which Codex calls when it has fallen behind."""
        ending = self.exit if self.exit and self.exit_due is None else {}
        return {
            "chunks": [chunk for chunk in self._kept if chunk["seq"] > after_seq],
            "nextSeq": self._seq + 1,
            "exited": bool(ending),
            "exitCode": ending.get("exitCode"),
            "closed": self.is_closed,
            "failure": None,
            "sandboxDenied": bool(ending.get("sandboxDenied")),
        }

    def _mask(self, stream: str, data: bytes) -> None:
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
        self._kept.append({"seq": self._seq, **chunk})
        self._kept_bytes += len(chunk["chunk"])
        while self._kept_bytes > KEPT_BYTES and len(self._kept) > 1:
            self._kept_bytes -= len(self._kept.popleft()["chunk"])

    def _close(self) -> None:
        for name, stream in self._streams.items():
            self._add_output(name, stream.close())
        self._release_exit()
        self.is_closed = True
        self._add_event("process/closed", {})

    def _release_exit(self) -> None:
        if self.exit and self.exit_due is not None:
            self.exit_due = None
            self._add_event("process/exited", self.exit)

    def _add_event(self, method: str, params: Json) -> None:
        self._seq += 1
        address = {"processId": self._process_id, "seq": self._seq}
        self._events.append({"method": method, "params": address | params})
