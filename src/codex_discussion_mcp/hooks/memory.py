"""What the hooks remember of one session of a host, from one event to the next.

Each session has a private folder, which goes a week after its last event.
"""

import hashlib
import json
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from codex_discussion_mcp.base.paths import hooks_folder
from codex_discussion_mcp.base.wire import MALFORMED, Json
from codex_discussion_mcp.hooks.reflog import ReflogPosition

KEPT_SECONDS = 7 * 86_400
_FILE = "session.json"


@dataclass
class Gate:
    """One discussion of a hook's, and how often it has sent the agent back."""

    discussion_id: str | None = None
    sent_back: int = 0  # For this prompt.
    times_sent: dict[str, int] = field(default_factory=dict)  # By the id of a finding.
    standing: list[str] = field(default_factory=list)
    open_ids: list[str] = field(default_factory=list)  # Those of them that reach the threshold.
    dismissals: list[str] = field(default_factory=list)  # That Codex has not been told yet.
    reviewed: str | None = None  # A digest of the plan that Codex last reviewed.


@dataclass
class Checkpoint:
    """How far the work in one checkout is accounted for. A state is named by its digest."""

    reviewed_state: str | None = None  # It lacks only the agent's unreviewed edits.
    seen: str | None = None  # The state at the last prompt or stop.
    shelved: list[str] = field(default_factory=list)  # Accounted before work was put aside.
    positions: dict[str, ReflogPosition] = field(
        default_factory=dict
    )  # By each repository's path in it.
    is_overdue: bool = False  # The last stop left edits unreviewed.
    gate: Gate = field(default_factory=Gate)


@dataclass
class Memory:
    folder: Path
    prompt_id: str | None = None
    began_at: float = 0  # The first prompt since the work was last accounted for.
    phase: str = "idle"  # Or "working", or "background" after a stop with tasks still running.
    was_interrupted: bool = False  # So the user may have edited before the work was accounted for.
    worktrees: list[str] = field(default_factory=list)  # Those that existed at that prompt.
    transcript: str | None = None
    transcript_offset: int = 0
    sent_text: str | None = None  # The start of what we last told the agent.
    has_said_no_git: bool = False
    heir_of: str | None = None  # The session whose work this one goes on with.
    # Only with --send-task
    prompts: list[str] = field(default_factory=list)
    plan_text: str | None = None
    is_task_reviewed: bool = False
    plan: Gate = field(default_factory=Gate)
    checkpoints: dict[str, Checkpoint] = field(default_factory=dict)  # By the checkout's root.

    @classmethod
    def load(cls, session: str) -> "Memory":
        folder = hooks_folder() / digest(session)
        with suppress(FileNotFoundError):
            return cls._read(folder)
        return cls(folder)

    @classmethod
    def empty(cls, session: str) -> "Memory":
        folder = hooks_folder() / digest(session)
        shutil.rmtree(folder, ignore_errors=True)
        return cls(folder)

    def save(self) -> None:
        self.make_folder()
        draft = self.folder / "session.part"
        draft.write_text(json.dumps(asdict(self) | {"folder": None}))
        draft.replace(self.folder / _FILE)

    def make_folder(self) -> None:
        hooks_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder.mkdir(mode=0o700, exist_ok=True)

    def others(self) -> Iterator[tuple["Memory", float]]:
        """The other sessions, each with the time of its last event."""
        for file in hooks_folder().glob(f"*/{_FILE}"):
            with suppress(OSError, *MALFORMED):
                if file.parent != self.folder:
                    yield self._read(file.parent), file.stat().st_mtime

    def inheriting(self, other: "Memory") -> "Memory":
        """The other session's memory, as this one's."""
        self.make_folder()
        shutil.copytree(other.folder, self.folder, dirs_exist_ok=True)
        heir = self._read(self.folder)
        heir.heir_of = other.folder.name
        return heir

    @classmethod
    def _read(cls, folder: Path) -> "Memory":
        saved = json.loads((folder / _FILE).read_bytes())
        checkpoints = {root: _checkpoint(each) for root, each in saved["checkpoints"].items()}
        return cls(
            **saved | {"folder": folder, "plan": Gate(**saved["plan"]), "checkpoints": checkpoints}
        )


def _checkpoint(saved: Json) -> Checkpoint:
    positions = {prefix: ReflogPosition(**each) for prefix, each in saved["positions"].items()}
    parts: Json = {"positions": positions, "gate": Gate(**saved["gate"])}
    return Checkpoint(**saved | parts)


def forget_old_sessions() -> None:
    for path in hooks_folder().glob("*"):
        with suppress(OSError):
            if path.stat().st_mtime < time.time() - KEPT_SECONDS:
                shutil.rmtree(path) if path.is_dir() else path.unlink()


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:24]
