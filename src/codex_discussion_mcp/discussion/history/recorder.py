"""Saves a running turn to the server's store, for other processes and in case of a crash."""

import asyncio

from codex_discussion_mcp.discussion.history.rows import rows_of
from codex_discussion_mcp.discussion.turn.state import Turn
from codex_discussion_mcp.store.claims import Claims
from codex_discussion_mcp.store.database import StoreError
from codex_discussion_mcp.store.queries import Store
from codex_discussion_mcp.store.rows import Row
from codex_discussion_mcp.util import timing


class TurnRecorder:
    """Keeps the stored rows of one running turn up to date."""

    def __init__(self, store: Store, claims: Claims, turn: Turn) -> None:
        self.turn = turn
        self._store = store
        self._claims = claims
        # The turn's rows as they are in the store, by key. None if the store's content is unknown.
        self._written: dict[tuple[str, ...], Row] | None = None
        self._writing = asyncio.Lock()

    async def run(self) -> None:
        """Save the turn whenever it changes, at most a few times a second, until cancelled."""
        while True:
            await self.turn.changed.wait()
            await self.save()
            await asyncio.sleep(timing.STORE_INTERVAL)

    async def save(self, *, is_final: bool = False) -> None:
        """Write the rows that have changed. If the store fails, add a warning to the turn."""
        async with self._writing:
            self.turn.changed.clear()
            self._claims.renew()
            turn_row, others = rows_of(self.turn, is_final=is_final)
            rows = {row.key: row for row in (turn_row, *others)}
            before = self._written
            # If this write fails or is cancelled, the next one must write every row again.
            self._written = None
            try:
                if before is None:
                    await self._store.replace(turn_row, others)
                else:
                    changed = [row for key, row in rows.items() if row != before.get(key)]
                    removed = [row for key, row in before.items() if key not in rows]
                    # Always write the turn's own row. The other rows refer to it, and it is
                    # missing if the database file has been replaced since the last write.
                    if turn_row not in changed:
                        changed.insert(0, turn_row)
                    await self._store.update(changed, removed)
                self._written = rows
            except StoreError as error:
                self.turn.warn(str(error))
