"""Records which changes were reviewed lately, so that the stop hook does not review them again.

The stop hook has a coding agent's edits reviewed each time that the agent stops. A second review of
the same edits would waste quota. The record has only the git ids of files, never their content, and
is written only if the hooks' folder exists.

Here, "passed" means that a change went through a complete review, with or without findings.
"""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from codex_discussion_mcp.util.files import short_digest, write_atomically
from codex_discussion_mcp.util.paths import hooks_folder
from codex_discussion_mcp.util.wire import MALFORMED

MAX_REVIEWS = 10
NO_FINDING = 4  # The `worst_priority` of a review with no finding. Real priorities are 0 to 3.


@dataclass(frozen=True)
class ReviewedChange:
    """A change that was reviewed completely. The review may still have had findings."""

    old_commit: str | None  # The commit that the diff started from. None if it was no plain commit.
    # For each file, its old and its new entry (git's mode and object id), or None if it is absent.
    files: dict[str, list[str | None]]
    worst_priority: int  # The priority of the most urgent finding that still stood.
    test_command: str | None = None  # None if no tests ran, and "" for the configured command.


def recent_reviews(root: Path) -> list[ReviewedChange]:
    """Return a repository's recorded reviews, the oldest first. An unreadable record is empty."""
    with suppress(OSError, *MALFORMED):
        entries = json.loads(_record_path(root).read_bytes())
        return [ReviewedChange(**entry) for entry in entries]
    return []


def note_passed(root: Path, change: ReviewedChange) -> None:
    """Add a review to the repository's record, which keeps only the latest MAX_REVIEWS."""
    latest = [*recent_reviews(root), change][-MAX_REVIEWS:]
    entries = [asdict(review) for review in latest]
    with suppress(OSError):  # The folder does not exist if the user has no hooks.
        write_atomically(_record_path(root), json.dumps(entries).encode())


def _record_path(root: Path) -> Path:
    return hooks_folder() / f"passed-{short_digest(bytes(root))}"
