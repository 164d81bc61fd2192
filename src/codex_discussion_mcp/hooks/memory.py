"""What the hooks remember of one session of a host, from one event to the next.

Each session has a private folder, which goes a week after its last event.
"""

import fcntl
import json
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import IO

from codex_discussion_mcp.util.files import short_digest, write_atomically
from codex_discussion_mcp.util.paths import hooks_folder
from codex_discussion_mcp.util.wire import MALFORMED, Json

KEPT_SECONDS = 7 * 86_400
_FILE = "session.json"


@dataclass
class Gate:
    """A hook's findings, and how often they have sent the agent back."""

    discussion_id: str | None = None  # Of the latest review.
    can_go_on: bool = False  # That review ended well, so its thread can take the next round.
    sent_back: int = 0  # For this prompt.
    times_sent: dict[str, int] = field(default_factory=dict)  # By the id of a finding.
    standing: dict[str, str] = field(default_factory=dict)  # Each one's title and place, by id.
    open_ids: list[str] = field(default_factory=list)  # Those of them that reach the threshold.
    dismissals: list[str] = field(default_factory=list)  # That Codex has not been told yet.
    reviewed: str | None = None  # A digest of the plan that Codex last reviewed.


@dataclass
class ReflogPosition:
    """Where one repository's history stood at a prompt or a stop."""

    head: str | None
    entries: list[str] = field(default_factory=list)  # The newest entries of HEAD's reflog.
    stashes: list[str] = field(default_factory=list)  # Each one's id, and those of its parents.
    stashed: list[str] = field(default_factory=list)  # The agent's unreviewed commits and stashes.


@dataclass
class Checkpoint:
    """The saved states of one checkout. Each is named by its digest."""

    seen: str | None = None  # The files at the last event.
    reviewed: str | None = None  # The same without the agent's unreviewed edits.
    baseline: str | None = None  # The same without any edit that the agent made in this session.
    in_review: list[str] = field(default_factory=list)  # The two sides of a running review.
    shelved: list[str] = field(default_factory=list)  # As reviewed before work was stashed.
    positions: dict[str, ReflogPosition] = field(default_factory=dict)  # By a repository's path.
    carried: list[str] = field(default_factory=list)  # Had unreviewed edits at those positions.
    own_commits: list[str] = field(default_factory=list)  # Since the last review.
    tried: str | None = None  # A digest of the work that was last offered for review.
    failures: int = 0  # Of reviews, in a row.
    gate: Gate = field(default_factory=Gate)


@dataclass
class Call:
    """A tool call that has begun and not ended."""

    is_background: bool = False
    is_subagents: bool = False
    changed: list[str] = field(default_factory=list)


@dataclass
class Edit:
    """A call of an editing tool. Its contents are files in the session's folder, by its number."""

    path: str
    number: int
    has_before: bool  # The host told us the earlier content.
    has_after: bool


@dataclass
class Memory:
    folder: Path
    prompt_id: str | None = None
    began_at: float = 0  # When the turn began. An interrupt does not end a turn.
    is_in_turn: bool = False
    has_ended: bool = False
    calls: dict[str, Call] = field(default_factory=dict)
    edits: list[Edit] = field(default_factory=list)  # Since the files were last read.
    was_postponed: bool = False  # The last stop, for a background command.
    background_ids: list[str] = field(default_factory=list)  # Those that ran at the last stop.
    worktrees: list[str] = field(default_factory=list)  # Those that existed when the turn began.
    sent_text: str | None = None  # The start of what we last told the agent.
    has_said_no_git: bool = False
    has_presented_a_plan: bool = False
    # For the user
    outside: list[str] = field(default_factory=list)  # Changed in this turn, but by no call.
    notes: list[str] = field(default_factory=list)  # For the next stop.
    unseen_lines: list[str] = field(default_factory=list)  # From a review in the background.
    # Only with --send-task
    task: list[list[str]] = field(default_factory=list)  # Each part's tag and text.
    reviewed_parts: int = 0
    last_said: str = ""
    plan_text: str | None = None
    transcript_offset: int = 0

    plan: Gate = field(default_factory=Gate)
    checkpoints: dict[str, Checkpoint] = field(default_factory=dict)  # By the checkout's root.

    @classmethod
    @contextmanager
    def of(cls, session: str) -> Iterator["Memory"]:
        """Lends a session's memory to one hook at a time, and saves it unless the block fails."""
        with open(_lock_file(session, "memory"), "wb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            folder = hooks_folder() / digest(session)
            folder.mkdir(mode=0o700, exist_ok=True)
            memory = cls._read(folder) if (folder / _FILE).exists() else cls(folder)
            yield memory
            memory.save()

    def save(self) -> None:
        saved = json.dumps(asdict(self) | {"folder": None})
        write_atomically(self.folder / _FILE, saved.encode())

    def others(self) -> list["Memory"]:
        """The other sessions, the one with the latest event first."""
        found = []
        for file in hooks_folder().glob(f"*/{_FILE}"):
            with suppress(OSError, *MALFORMED):
                if file.parent != self.folder:
                    found.append((file.stat().st_mtime, self._read(file.parent)))
        return [memory for _, memory in sorted(found, key=lambda each: -each[0])]

    def take_over(self, other: "Memory") -> None:
        """Goes on with the work of a session whose context was cleared."""
        shutil.copytree(other.folder, self.folder, dirs_exist_ok=True)
        vars(self).update(vars(other), folder=self.folder, has_ended=False, prompt_id=None)
        self.plan, self.has_presented_a_plan, self.transcript_offset = Gate(), False, 0
        shutil.rmtree(other.folder, ignore_errors=True)

    def content_file(self, edit: Edit, side: str) -> Path:
        return self.folder / f"edit-{edit.number}.{side}"

    @classmethod
    def _read(cls, folder: Path) -> "Memory":
        saved = json.loads((folder / _FILE).read_bytes())
        saved["folder"], saved["plan"] = folder, Gate(**saved["plan"])
        saved["calls"] = {key: Call(**each) for key, each in saved["calls"].items()}
        saved["edits"] = [Edit(**each) for each in saved["edits"]]
        saved["checkpoints"] = {r: _checkpoint(each) for r, each in saved["checkpoints"].items()}
        return cls(**saved)


def _checkpoint(saved: Json) -> Checkpoint:
    saved["positions"] = {path: ReflogPosition(**each) for path, each in saved["positions"].items()}
    saved["gate"] = Gate(**saved["gate"])
    return Checkpoint(**saved)


def try_review_lock(session: str) -> IO[bytes] | None:
    """Returns an open file that holds the lock. None means that a review is running."""
    lock = open(_lock_file(session, "review"), "wb")  # noqa: SIM115
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        lock.close()
        return None
    return lock


def _lock_file(session: str, kind: str) -> Path:
    hooks_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    return hooks_folder() / f"{digest(session)}.{kind}.lock"


def forget(session: str) -> None:
    shutil.rmtree(hooks_folder() / digest(session), ignore_errors=True)


def forget_old_sessions() -> None:
    for path in hooks_folder().glob("*"):
        with suppress(OSError):
            if path.stat().st_mtime < time.time() - KEPT_SECONDS:
                shutil.rmtree(path) if path.is_dir() else path.unlink()


def digest(value: object) -> str:
    return short_digest(json.dumps(value))
