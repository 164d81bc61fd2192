"""What the hooks remember of one session of a host, from one event to the next."""

import hashlib
import json
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from codex_discussion_mcp.base.paths import state_folder

KEPT_SECONDS = 7 * 86_400


@dataclass
class Gate:
    """One of the two hooks, during one prompt."""

    sent_back: int = 0
    discussion_id: str | None = None
    reviewed: str | None = None  # A digest of what Codex last reviewed.
    open_ids: list[str] = field(default_factory=list)  # Its P0 and P1 findings.


@dataclass
class Memory:
    prompt_id: str | None = None
    root: str | None = None  # Of the checkout, at the user's prompt.
    base: str | None = None
    files: str | None = None  # A digest.
    plan: Gate = field(default_factory=Gate)
    stop: Gate = field(default_factory=Gate)

    @classmethod
    def load(cls, session: str) -> "Memory":
        try:
            saved = json.loads(_file(session).read_bytes())
        except FileNotFoundError:
            return cls()
        return cls(**saved | {"plan": Gate(**saved["plan"]), "stop": Gate(**saved["stop"])})

    def save(self, session: str) -> None:
        file = _file(session)
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = file.with_suffix(".part")
        draft.write_text(json.dumps(asdict(self)))
        draft.replace(file)


def forget_old_sessions() -> None:
    for file in _file("").parent.glob("*"):
        with suppress(OSError):
            if file.stat().st_mtime < time.time() - KEPT_SECONDS:
                file.unlink()


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:24]


def _file(session: str) -> Path:
    return state_folder() / "hooks" / f"{digest(session)}.json"
