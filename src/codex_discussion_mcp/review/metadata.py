"""The JSON at the end of a review's message: the changed files, and the earlier findings.

If the store is lost, `old_threads.py` reads the earlier findings back from it.
"""

from dataclasses import dataclass, field, replace

from codex_discussion_mcp.review.findings import Finding
from codex_discussion_mcp.review.ledger import Dismissed, Ledger
from codex_discussion_mcp.review.target import Target
from codex_discussion_mcp.util.values import Value, dump
from codex_discussion_mcp.util.wire import encode

_OPENING, _CLOSING = "\n<brief>\n", "\n</brief>\n</review>"


@dataclass(frozen=True, kw_only=True)
class ChangeOutline(Value):
    old: str  # A commit, or the empty tree.
    new: str  # A commit, the index or the working tree.
    root: str  # From the project's folder.
    file_count: int
    files: dict[str, str]  # Git's letter for each.
    not_sent: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class SentLedger(Value):
    standing: dict[str, Finding] = field(default_factory=dict)
    dismissed: dict[str, Dismissed] = field(default_factory=dict)
    withdrawn: dict[str, str] = field(default_factory=dict)
    proven: list[str] = field(default_factory=list)
    issued: int = 0
    skipped: list[tuple[int, int]] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class ReviewMetadata(Value):
    target: Target
    change: ChangeOutline | None = None
    commit_messages: list[str] = field(default_factory=list)
    changed_since_last_round: list[str] | None = None
    ledger: SentLedger = field(default_factory=SentLedger)
    prove: bool = False

    def as_ending(self) -> str:
        """The last lines of a review's message."""
        return _OPENING + encode(dump(self, camel_case=True, defaults=False)).decode() + _CLOSING


def sent_ledger(ledger: Ledger, max_characters: int) -> SentLedger:
    """What the model needs of a ledger. The bodies share `max_characters`."""
    room = max_characters // (len(ledger.standing) or 1)
    return SentLedger(
        standing={
            name: replace(_as_reported(each), body=each.body[:room])
            for name, each in ledger.by_urgency.items()
        },
        dismissed={
            name: Dismissed(**vars(_as_reported(each)), reason=each.reason)
            for name, each in ledger.dismissed.items()
        },
        withdrawn={name: reason[:100] for name, reason in ledger.withdrawn.items()},
        proven=[name for name, each in ledger.standing.items() if each.is_proven],
        issued=ledger.issued,
        skipped=ledger.skipped,
    )


def _as_reported(finding: Finding) -> Finding:
    """The finding without its body, and without what the server has added."""
    return Finding(
        title=finding.title,
        priority=finding.priority,
        confidence=finding.confidence,
        path=finding.path,
        start_line=finding.start_line,
        end_line=finding.end_line,
        cell=finding.cell,
    )
