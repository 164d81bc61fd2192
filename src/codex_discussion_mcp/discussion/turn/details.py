"""What the server records about a turn, in addition to the messages that Codex stores."""

from dataclasses import dataclass, field
from typing import Literal

from codex_discussion_mcp.discussion.turn.citations import CitationReport
from codex_discussion_mcp.discussion.turn.conclusion import Conclusion
from codex_discussion_mcp.privacy.rules import PinnedPolicy
from codex_discussion_mcp.store.rows import Row

# A position is the caller's own view of a question. The server holds it back until Codex has
# answered, and then sends it as a second turn. This type says how far that has got.
PositionState = Literal["waiting", "sending", "sent"]


@dataclass(kw_only=True)
class Details:
    """The facts that the server itself observed or decided in one turn."""

    branch: str | None = None  # The project's git branch when the turn began.
    head: str | None = None  # The project's HEAD commit when the turn began.
    citations: CitationReport | None = None
    # A fingerprint of each file that Codex has read up to this turn, by absolute path.
    # See `discussion/readings.py`.
    readings: dict[str, str] = field(default_factory=dict)

    # Later turns inherit `is_fast`, `folders` and `pinned`.
    is_fast: bool | None = None  # None leaves the service tier to Codex's config.
    folders: list[str] = field(default_factory=list)  # Extra folders that Codex may read.
    pinned: PinnedPolicy | None = None  # The policy and rules as they were when a review began.

    # Set on a turn that a position is meant to follow.
    position_state: PositionState | None = None
    second_turn_id: str | None = None

    # Set on the turn that sends the position.
    first_turn_id: str | None = None
    position: str | None = None  # The caller's own words, without the prompt around them.

    has_copy: bool = False  # Codex had a writable, throw-away copy of the project.
    patch: str | None = None  # What Codex changed in the copy.

    # Rows that another package's `TurnHandler` stores with the turn, by table name. An example is
    # a review's findings.
    handler_rows: dict[str, Row] = field(default_factory=dict)

    # Set on a turn that judges another discussion. See `discussion/judge.py`.
    is_judge: bool = False
    judged_id: str | None = None  # The id of the judged discussion.
    conclusion: Conclusion | None = None
