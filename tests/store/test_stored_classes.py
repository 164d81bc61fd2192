"""A stored class may gain a field with a default. Any other change needs a migration.

After adding one, write the new list with UPDATE_STORED_FIELDS=1.
"""

import os
from dataclasses import MISSING, fields, is_dataclass
from pathlib import Path
from typing import get_args, get_type_hints

from codex_discussion_mcp.discussion.history.rows import DETAIL_ROWS, TurnRow
from codex_discussion_mcp.review.history import ReviewHistory
from codex_discussion_mcp.store.migrations import FORMAT

PINNED = Path(__file__).with_name("stored_fields.txt")


def stored_fields(kind, path):
    if is_dataclass(kind):
        hints = get_type_hints(kind)
        for each in fields(kind):
            is_required = each.default is each.default_factory is MISSING
            yield f"{path}.{each.name}", is_required
            yield from stored_fields(hints[each.name], f"{path}.{each.name}")
    for inner in get_args(kind):
        yield from stored_fields(inner, path)


def test_what_was_stored_can_still_be_read():
    now = dict(
        pair
        for row in (TurnRow, *DETAIL_ROWS, *ReviewHistory.row_kinds)
        for pair in stored_fields(row, row.table)
    )
    if os.environ.get("UPDATE_STORED_FIELDS"):
        PINNED.write_text("\n".join([str(FORMAT), *sorted(now), ""]))
    pinned_format, *then = PINNED.read_text().split()
    assert int(pinned_format) == FORMAT
    assert [name for name in then if name not in now] == []
    added = [name for name in now if name not in then and name.rpartition(".")[0] in then]
    assert [name for name in added if now[name]] == []
