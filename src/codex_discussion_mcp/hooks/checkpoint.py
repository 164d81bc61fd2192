"""The saved states of one checkout. Each is named by its digest, and `snapshots.py` keeps it.

`reviewed` differs from `seen` only by the agent's unreviewed work, because whatever others change
is merged into it. So a review of the one against the other has that work, and nothing else.
"""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from codex_discussion_mcp.git.state import changed_names
from codex_discussion_mcp.hooks.folders import digest
from codex_discussion_mcp.hooks.messages import CheckoutRead
from codex_discussion_mcp.hooks.reflog import ReflogPosition
from codex_discussion_mcp.hooks.snapshots import Snapshots
from codex_discussion_mcp.util.wire import Json

MAX_VERDICTS = 2000

Entries = dict[str, str | None]
"""Some files by name, each with its mode and object id. None stands for no file."""


@dataclass(frozen=True)
class Work:
    """What one review gets."""

    store_folder: Path
    old: Entries  # Each file without the agent's unreviewed edits.
    new: Entries
    before_session: Entries  # Each file without any edit that the agent made in this session.
    read_at: int


@dataclass
class Checkpoint:
    seen: str  # The files when they were last read.
    reviewed: str  # The same without the agent's unreviewed edits.
    baseline: str  # The same without any edit that the agent made in this session.
    in_review: str | None = None  # What `reviewed` becomes if the latest review ends well.
    read_at: int = 0
    shelved: list[str] = field(default_factory=list)  # As reviewed before work was stashed.
    positions: dict[str, ReflogPosition] = field(default_factory=dict)  # By a repository's path.
    carried: list[str] = field(default_factory=list)  # Had unreviewed edits at those positions.
    own_commits: list[str] = field(default_factory=list)  # Since the last review.
    worktrees: list[str] = field(default_factory=list)  # The repository's others.
    # Whether a version of a file has passed a review, by `version_key`.
    verdicts: dict[str, bool] = field(default_factory=dict)

    @classmethod
    def parse(cls, saved: Json) -> Self:
        positions = {path: ReflogPosition(**each) for path, each in saved["positions"].items()}
        return replace(cls(**saved), positions=positions)

    @property
    def states(self) -> list[str]:
        in_review = [self.in_review] if self.in_review else []
        return [self.seen, self.reviewed, self.baseline, *in_review, *self.shelved]

    def as_read(self, root: str, snapshots: Snapshots) -> CheckoutRead:
        """The unreviewed work, for the state machine."""
        seen = snapshots.load(self.seen)
        names = list(snapshots.differences(self.reviewed, self.seen))
        return CheckoutRead(root, names, digest({name: seen.get(name) for name in names}))

    def begin_review(self, snapshots: Snapshots) -> Work:
        seen = snapshots.load(self.seen)
        old = snapshots.differences(self.reviewed, self.seen)
        new: Entries = {name: seen.get(name) for name in old}
        before_session = snapshots.differences(self.baseline, self.seen)
        self.in_review = self.seen
        return Work(snapshots.store.folder, old, new, before_session, self.read_at)

    def mark_reviewed(self, snapshots: Snapshots, *, have_passed: bool) -> None:
        if not self.in_review:  # The snapshots were damaged meanwhile, and begun anew.
            return
        old = snapshots.load(self.reviewed)
        new = snapshots.load(self.in_review)
        for name in changed_names(old, new):
            self.verdicts.setdefault(version_key(name, old.get(name)), True)
            self.verdicts[version_key(name, new.get(name))] = have_passed
        self.verdicts = dict(list(self.verdicts.items())[-MAX_VERDICTS:])
        self.reviewed = self.in_review
        self.in_review = None
        self.carried = list(snapshots.differences(self.reviewed, self.seen))
        if not self.carried:
            self.own_commits = []


def version_key(name: str, entry: str | None) -> str:
    return digest([name, entry])
