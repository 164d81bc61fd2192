"""Which releases of Codex we can keep read-only."""

import re
from dataclasses import dataclass

from codex_discussion_mcp.errors import DiscussionError

OLDEST_SUPPORTED = "0.164.0"


@dataclass(frozen=True)
class Version:
    text: str

    @classmethod
    def supported(cls, user_agent: str) -> "Version":
        """A build from source calls itself 0.0.0. It passes; `Isolation.verify` still guards it."""
        match = re.search(r"/(\d+\.\d+\.\d+)", user_agent)
        version = cls(match[1] if match else "0.0.0")
        if version.text != "0.0.0" and version.is_before(OLDEST_SUPPORTED):
            raise DiscussionError(
                "ISOLATION_FAILED",
                f"Codex {version.text} is too old to be kept read-only. Update it to "
                f"{OLDEST_SUPPORTED} or later (`npm install -g @openai/codex`), or name a newer "
                "one with --codex-command.",
            )
        return version

    def is_before(self, release: str) -> bool:
        return [*map(int, self.text.split("."))] < [*map(int, release.split("."))]
