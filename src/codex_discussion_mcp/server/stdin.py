"""The host's lines. The SDK's own reader has no size limit, and hangs when a signal arrives."""

import asyncio
import json
import os
import re
import threading
from collections.abc import AsyncIterator
from contextlib import suppress

from codex_discussion_mcp import wire

MAX_LINE_BYTES = 16 * 2**20
_REQUEST_ID = re.compile(rb'(?<!\\)"id"\s*:\s*(-?[1-9]\d{0,17}|0|"[\w .:-]*")\s*[,}]')


async def read_lines() -> AsyncIterator[bytes | wire.Oversized]:
    loop = asyncio.get_running_loop()
    chunks: asyncio.Queue[bytes] = asyncio.Queue()
    room = threading.Semaphore(4)

    def pump() -> None:
        with suppress(OSError):
            while room.acquire() and (chunk := os.read(0, 2**16)):
                loop.call_soon_threadsafe(chunks.put_nowait, chunk)
        loop.call_soon_threadsafe(chunks.put_nowait, b"")

    # A thread, since asyncio cannot watch a regular file or /dev/null.
    threading.Thread(target=pump, daemon=True).start()
    splitter = wire.LineSplitter(MAX_LINE_BYTES)
    while True:
        chunk = await chunks.get()
        room.release()
        for line in splitter.feed(chunk or b"\n"):  # The last line may lack its end.
            yield line
        if not chunk:
            return


def request_id(line: wire.Oversized) -> int | str | None:
    """Without it the host would wait for ever. Hosts put it first or last."""
    match = _REQUEST_ID.search(line.head) or _REQUEST_ID.search(line.tail)
    return json.loads(match[1]) if match else None
