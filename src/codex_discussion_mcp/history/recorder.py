"""Keeps the record of one running turn up to date."""

import asyncio

from codex_discussion_mcp import timing
from codex_discussion_mcp.history.saved import rows_of
from codex_discussion_mcp.record import Record, RecordError
from codex_discussion_mcp.turn.state import Turn


class TurnRecorder:
    def __init__(self, record: Record, turn: Turn) -> None:
        self.turn = turn
        self._record = record
        self._written: dict[str, str] = {}
        self._writing = asyncio.Lock()

    async def run(self) -> None:
        """Saves each change at once, but no more often than a few times a second."""
        while True:
            await self.turn.changed.wait()
            await self.save()
            await asyncio.sleep(timing.RECORD_INTERVAL)

    async def save(self, *, is_final: bool = False) -> None:
        """Writes what has changed. A failure is a warning in the turn."""
        turn = self.turn
        async with self._writing:
            turn.changed.clear()
            rows, before = rows_of(turn, is_final=is_final), self._written
            changes = {n: rows.get(n) for n in rows | before if rows.get(n) != before.get(n)}
            # After a cancel or a failure nobody knows what the record has, so all is written again.
            self._written = dict.fromkeys(rows | before, "\0")
            try:
                await self._record.write(turn.id, turn.thread.id, turn.thread.path, changes)
                self._written = rows
            except RecordError as error:
                turn.warn(str(error))
