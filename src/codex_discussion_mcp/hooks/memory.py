"""Loads and saves `session.json`, which has a session's state and its checkouts' checkpoints.

Both are in one file that is replaced atomically, so a crash cannot leave them inconsistent.
"""

import json
import shutil
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from codex_discussion_mcp.git.layout import common_folder
from codex_discussion_mcp.git.store import ObjectStore
from codex_discussion_mcp.hooks import wording
from codex_discussion_mcp.hooks.checkpoint import Checkpoint
from codex_discussion_mcp.hooks.folders import digest, writers_folder
from codex_discussion_mcp.hooks.format_5 import from_format_5
from codex_discussion_mcp.hooks.snapshots import Snapshots
from codex_discussion_mcp.hooks.state import AgentSession
from codex_discussion_mcp.util.files import write_atomically
from codex_discussion_mcp.util.paths import hooks_folder
from codex_discussion_mcp.util.wire import MALFORMED

KEPT_SECONDS = 7 * 86_400
_FILE = "session.json"


@dataclass
class Memory:
    """The content of one session's `session.json`, and the folder that the file is in."""

    folder: Path
    session: AgentSession = field(default_factory=AgentSession)
    checkpoints: dict[str, Checkpoint] = field(default_factory=dict)  # By the checkout's root.
    transcript_offset: int = 0  # The size of the host's transcript when the turn began.

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Load a session's state. The caller must hold the folder's lock.

        A missing file gives an empty state. A damaged file does too, with a warning for the user.
        Any other error is raised, so that a state that is intact is never overwritten.
        """
        try:
            return cls._parse(folder, (folder / _FILE).read_bytes())
        except FileNotFoundError:
            return cls(folder)
        except MALFORMED:
            return cls(folder, AgentSession(untold=[(wording.Rank.NO_REVIEW, wording.damaged())]))

    def save(self) -> None:
        saved = json.dumps(asdict(self) | {"folder": None})  # A Path cannot be written as JSON.
        write_atomically(self.folder / _FILE, saved.encode())

    def store_folder(self, root: str) -> Path:
        """Return the private git folder that has the snapshots of the checkout at `root`."""
        return self.folder / digest(root)

    def snapshots(self, root: str) -> Snapshots:
        return Snapshots(ObjectStore(self.store_folder(root)))

    def neighbours(self, root: Path) -> list[Path]:
        """Return the folders of the other sessions in the repository of `root`, latest first."""
        repository = common_folder(root)
        times_and_folders = []
        for file in hooks_folder().glob(f"*/{_FILE}"):
            with suppress(OSError, *MALFORMED):
                roots = json.loads(file.read_bytes())["checkpoints"]
                shares_repository = any(common_folder(Path(path)) == repository for path in roots)
                if shares_repository and file.parent != self.folder:
                    times_and_folders.append((file.stat().st_mtime, file.parent))
        return [folder for _, folder in sorted(times_and_folders, reverse=True)]

    def take_over(self, other: "Memory", session: AgentSession) -> None:
        """Adopt `session` and the checkpoints of `other`, and remove the other session's folder."""
        for root in other.checkpoints:
            shutil.copytree(other.store_folder(root), self.store_folder(root), dirs_exist_ok=True)
        self.session = session
        self.checkpoints = other.checkpoints
        self.save()
        shutil.rmtree(other.folder, ignore_errors=True)

    @classmethod
    def _parse(cls, folder: Path, content: bytes) -> Self:
        saved = json.loads(content)
        if "session" not in saved:  # Release 0.5 wrote the file.
            saved = from_format_5(saved)
        checkpoints = {
            root: Checkpoint.parse(checkpoint) for root, checkpoint in saved["checkpoints"].items()
        }
        return cls(
            folder, AgentSession.parse(saved["session"]), checkpoints, saved["transcript_offset"]
        )


def forget_old_sessions() -> None:
    """Remove the sessions' folders, and the hooks' other files, that are unchanged for a week."""
    for path in (*hooks_folder().glob("*"), *writers_folder().glob("*")):
        with suppress(OSError):
            if path.stat().st_mtime >= time.time() - KEPT_SECONDS:
                continue
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()
