"""The data in a review's message. It also lets a round be read again where the record is lost."""

from contextlib import suppress

from pydantic import ValidationError

from codex_discussion_mcp.base.values import Value
from codex_discussion_mcp.review.findings import Finding
from codex_discussion_mcp.review.ledger import Dismissed, Ledger
from codex_discussion_mcp.review.target import Target

_OPENING, _CLOSING = "\n<brief>\n", "\n</brief>\n</review>"


class Change(Value):
    old: str  # A commit, or the empty tree.
    new: str  # A commit, the index or the working tree.
    root: str  # From the project's folder.
    file_count: int
    files: dict[str, str]  # Git's letter for each. Release 0.2 added a digest of the content.
    not_sent: dict[str, str] = {}


class BriefLedger(Value):
    standing: dict[str, Finding] = {}
    dismissed: dict[str, Dismissed] = {}
    withdrawn: dict[str, str] = {}
    proven: list[str] = []
    issued: int = 0
    skipped: list[tuple[int, int]] = []


class Brief(Value):
    """Stored in users' threads: a field may be added, with a default, but never changed."""

    format: int = 2
    target: Target
    change: Change | None = None
    commit_messages: list[str] = []
    changed_since_last_round: list[str] | None = None
    ledger: BriefLedger = BriefLedger()
    prove: bool = False
    runs_tests: bool = False
    has_tools: bool = False
    threads: int = 1  # That look for findings.

    def as_ending(self) -> str:
        """The last lines of a review's message."""
        return _OPENING + self.model_dump_json(by_alias=True, exclude_defaults=True) + _CLOSING

    @classmethod
    def within(cls, text: str) -> "Brief | None":
        with suppress(ValidationError):
            if text.startswith("<review>") and text.endswith(_CLOSING):
                return cls.model_validate_json(text.removesuffix(_CLOSING).rpartition(_OPENING)[2])
        return None


def brief_ledger(ledger: Ledger, max_characters: int) -> BriefLedger:
    """What the model needs of a ledger. The bodies share `max_characters`."""
    room = max_characters // (len(ledger.standing) or 1)
    said = {"title", "priority", "confidence", "path", "start_line", "end_line", "cell"}
    return BriefLedger(
        standing={
            name: Finding(**each.model_dump(include=said), body=each.body[:room])
            for name, each in ledger.by_urgency.items()
        },
        dismissed={
            name: Dismissed(**each.model_dump(include=said), reason=each.reason)
            for name, each in ledger.dismissed.items()
        },
        withdrawn={name: reason[:100] for name, reason in ledger.withdrawn.items()},
        proven=[name for name, each in ledger.standing.items() if each.is_held],
        issued=ledger.issued,
        skipped=ledger.skipped,
    )
