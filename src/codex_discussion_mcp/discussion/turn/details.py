"""What the server has seen or decided in a turn, beyond the conversation itself."""

from dataclasses import dataclass, field
from typing import Literal

from codex_discussion_mcp.discussion.turn.citations import Checked
from codex_discussion_mcp.discussion.turn.conclusion import Conclusion
from codex_discussion_mcp.privacy.rules import PinnedPolicy
from codex_discussion_mcp.store.rows import Row

# A position is the caller's own view. It is sent as a second turn, once the first has its answer.
PositionState = Literal["waiting", "sending", "sent"]


@dataclass(kw_only=True)
class Details:
    branch: str | None = None  # Where the project was when the turn began.
    head: str | None = None  # And its commit.
    citations: Checked | None = None
    # The files that Codex has read up to this turn, each with a fingerprint. See `readings.py`.
    readings: dict[str, str] = field(default_factory=dict)

    # Later turns inherit these three.
    is_fast: bool | None = None  # None leaves the service tier to Codex's config.
    folders: list[str] = field(default_factory=list)
    pinned: PinnedPolicy | None = None

    # The first turn of a position has these two, and the second turn the next two.
    position_state: PositionState | None = None
    second_turn_id: str | None = None
    first_turn_id: str | None = None
    position: str | None = None  # The caller's own words, without ours around them.

    has_copy: bool = False
    patch: str | None = None

    # What a handler from above this package stores with the turn, by table.
    handlers_rows: dict[str, Row] = field(default_factory=dict)

    is_judge: bool = False
    judged_id: str | None = None  # The discussion that the judge was asked about.
    conclusion: Conclusion | None = None
