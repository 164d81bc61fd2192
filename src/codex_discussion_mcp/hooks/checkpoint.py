"""A checkpoint, which records how much of the agent's work in one checkout has been reviewed.

A state is all of a checkout's files at one moment. `snapshots.py` stores each state under its
digest, and a checkpoint refers to states by those digests.

The state `reviewed` differs from the state `seen` only by the agent's unreviewed work, because
everybody else's changes are merged into `reviewed`. The diff between the two is what Codex reviews.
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
"""Maps file names to entries. An entry is "<mode> <git object id>", or None for a missing file."""


@dataclass(frozen=True)
class Work:
    """The agent's edits in one checkout, as the input of one review."""

    store_folder: Path  # The private git folder that has the entries' contents.
    old: Entries  # The files to review, without the agent's unreviewed edits.
    new: Entries  # The same files with those edits.
    before_session: Entries  # The files that the agent edited in this session, without its edits.
    read_at: int  # When the files were read, in nanoseconds of Unix time.


@dataclass
class Checkpoint:
    """The digests of one checkout's saved states, and what is needed to bring them up to date."""

    seen: str  # The files when they were last read.
    reviewed: str  # `seen` without the agent's unreviewed edits.
    baseline: str  # `seen` without any edit that the agent made in this session.
    in_review: str | None = None  # What `reviewed` becomes if the latest review finishes.
    read_at: int = 0  # When `seen` was read, in nanoseconds of Unix time.
    # What `reviewed` was each time that the agent put work into a stash or on another branch.
    shelved: list[str] = field(default_factory=list)
    # Where git's history stood when `seen` was read. A key is a submodule's path, or "" for the
    # checkout's own repository.
    positions: dict[str, ReflogPosition] = field(default_factory=dict)
    # The files that already had unreviewed edits at those positions.
    carried: list[str] = field(default_factory=list)
    own_commits: list[str] = field(default_factory=list)  # The agent's unreviewed commits.
    worktrees: list[str] = field(default_factory=list)  # The repository's other worktrees.
    # Whether each known version of a file has passed its review. The keys are from `version_key`.
    verdicts: dict[str, bool] = field(default_factory=dict)

    @classmethod
    def parse(cls, saved: Json) -> Self:
        """Rebuild a checkpoint from the JSON form of `dataclasses.asdict(checkpoint)`."""
        positions = {
            path: ReflogPosition(**position) for path, position in saved["positions"].items()
        }
        return replace(cls(**saved), positions=positions)

    @property
    def states(self) -> list[str]:
        """The digests of all states that this checkpoint refers to."""
        in_review = [self.in_review] if self.in_review else []
        return [self.seen, self.reviewed, self.baseline, *in_review, *self.shelved]

    def as_read(self, root: str, snapshots: Snapshots) -> CheckoutRead:
        """Return the names and a digest of the unreviewed files, for the state machine."""
        seen = snapshots.load(self.seen)
        names = list(snapshots.differences(self.reviewed, self.seen))
        version = digest({name: seen.get(name) for name in names})
        return CheckoutRead(root, unreviewed=names, version=version)

    def begin_review(self, snapshots: Snapshots) -> Work:
        """Return the unreviewed work, and remember which state its review covers."""
        seen = snapshots.load(self.seen)
        old = snapshots.differences(self.reviewed, self.seen)
        new: Entries = {name: seen.get(name) for name in old}
        before_session = snapshots.differences(self.baseline, self.seen)
        self.in_review = self.seen
        return Work(snapshots.store.folder, old, new, before_session, self.read_at)

    def mark_reviewed(self, snapshots: Snapshots, *, have_passed: bool) -> None:
        """Record the work from `begin_review` as reviewed. Later edits stay unreviewed."""
        if not self.in_review:  # This checkpoint replaced a damaged one during the review.
            return
        old = snapshots.load(self.reviewed)
        new = snapshots.load(self.in_review)
        for name in changed_names(old, new):
            # The version before the agent's edit counts as passed, unless a review said otherwise.
            self.verdicts.setdefault(version_key(name, old.get(name)), True)
            self.verdicts[version_key(name, new.get(name))] = have_passed
        self.verdicts = dict(list(self.verdicts.items())[-MAX_VERDICTS:])
        self.reviewed = self.in_review
        self.in_review = None
        self.carried = list(snapshots.differences(self.reviewed, self.seen))
        if not self.carried:
            self.own_commits = []


def version_key(name: str, entry: str | None) -> str:
    """Return the key in `Checkpoint.verdicts` for one version of a file."""
    return digest([name, entry])
