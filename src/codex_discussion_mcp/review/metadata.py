"""The JSON at the end of a reviewer's message, with the changed files and the earlier findings.

The prompts call this JSON the *brief*. Codex saves the message with its thread, so if the server's
own store is lost, `old_threads.py` can read the earlier findings back from the brief.
"""

from dataclasses import dataclass, field, replace

from codex_discussion_mcp.review.findings import Finding
from codex_discussion_mcp.review.ledger import Dismissed, Ledger
from codex_discussion_mcp.review.target import Target
from codex_discussion_mcp.util.values import Value, dump
from codex_discussion_mcp.util.wire import encode

_OPENING = "\n<brief>\n"
_CLOSING = "\n</brief>\n</review>"


@dataclass(frozen=True, kw_only=True)
class ChangeOutline(Value):
    """The two sides of a change, and the names of its files, as the model gets them."""

    old: str  # The id of a commit, or of the empty tree.
    new: str  # The id of a commit, "index" or "working tree".
    root: str  # The repository's root, relative to the project's folder.
    file_count: int  # The number of changed files, with those that are not sent.
    files: dict[str, str]  # Git's status letter for each sent file: A, D, M or R.
    not_sent: dict[str, str] = field(default_factory=dict)  # The reason for each other file.


@dataclass(frozen=True, kw_only=True)
class SentLedger(Value):
    """A `Ledger` as the model gets it. In place of proofs, `proven` lists the proven ids."""

    standing: dict[str, Finding] = field(default_factory=dict)
    dismissed: dict[str, Dismissed] = field(default_factory=dict)
    withdrawn: dict[str, str] = field(default_factory=dict)
    proven: list[str] = field(default_factory=list)
    issued: int = 0
    skipped: list[tuple[int, int]] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class ReviewMetadata(Value):
    """The content of the brief."""

    target: Target
    change: ChangeOutline | None = None
    commit_messages: list[str] = field(default_factory=list)
    changed_since_last_round: list[str] | None = None
    ledger: SentLedger = field(default_factory=SentLedger)
    prove: bool = False

    def as_message_ending(self) -> str:
        """Return the last lines of a reviewer's message: the brief, and the closing tag."""
        brief = dump(self, camel_case=True, defaults=False)
        return _OPENING + encode(brief).decode() + _CLOSING


def sent_ledger(ledger: Ledger, max_characters: int) -> SentLedger:
    """Return what the model needs of a ledger.

    The bodies of the standing findings are cut to equal shares of `max_characters`.
    """
    body_length = max_characters // max(len(ledger.standing), 1)
    standing = {
        name: replace(_outline_of(finding), body=finding.body[:body_length])
        for name, finding in ledger.by_urgency.items()
    }
    dismissed = {
        name: Dismissed(**vars(_outline_of(finding)), reason=finding.reason)
        for name, finding in ledger.dismissed.items()
    }
    return SentLedger(
        standing=standing,
        dismissed=dismissed,
        withdrawn={name: reason[:100] for name, reason in ledger.withdrawn.items()},
        proven=[name for name, finding in ledger.standing.items() if finding.is_proven],
        issued=ledger.issued,
        skipped=ledger.skipped,
    )


def _outline_of(finding: Finding) -> Finding:
    """Return the finding with only its title, priority, confidence and place."""
    return Finding(
        title=finding.title,
        priority=finding.priority,
        confidence=finding.confidence,
        path=finding.path,
        start_line=finding.start_line,
        end_line=finding.end_line,
        cell=finding.cell,
    )
