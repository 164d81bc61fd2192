"""Writes a running turn to the store, so that other processes see it and a crash loses little."""

import asyncio

from codex_discussion_mcp.discussion.history.rows import rows_of
from codex_discussion_mcp.discussion.turn.state import Turn
from codex_discussion_mcp.store.claims import Claims
from codex_discussion_mcp.store.database import StoreError
from codex_discussion_mcp.store.queries import Store
from codex_discussion_mcp.store.rows import Row
from codex_discussion_mcp.util import timing


class TurnRecorder:
    def __init__(self, store: Store, claims: Claims, turn: Turn) -> None:
        self.turn = turn
        self._store = store
        self._claims = claims
        self._written: dict[tuple[str, ...], Row] | None = None  # None if that is not known.
        self._writing = asyncio.Lock()

    async def run(self) -> None:
        """Saves each change at once, but no more often than a few times a second."""
        while True:
            await self.turn.changed.wait()
            await self.save()
            await asyncio.sleep(timing.STORE_INTERVAL)

    async def save(self, *, is_final: bool = False) -> None:
        """Writes what has changed. A failure is a warning in the turn."""
        async with self._writing:
            self.turn.changed.clear()
            self._claims.renew()
            turn_row, others = rows_of(self.turn, is_final=is_final)
            rows = {row.key: row for row in (turn_row, *others)}
            # After a cancel or a failure nobody knows what the store has, so all is written again.
            before, self._written = self._written, None
            try:
                if before is None:
                    await self._store.replace(turn_row, others)
                else:
                    changed = [row for key, row in rows.items() if row != before.get(key)]
                    removed = [row for key, row in before.items() if key not in rows]
                    if turn_row not in changed:  # The others refer to it, also in a new file.
                        changed.insert(0, turn_row)
                    await self._store.update(changed, removed)
                self._written = rows
            except StoreError as error:
                self.turn.warn(str(error))
