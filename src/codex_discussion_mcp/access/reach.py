"""All that Codex may see in one project, as one value. The profile is derived from it."""

from dataclasses import dataclass
from pathlib import Path

from codex_discussion_mcp.access.denials import Denials
from codex_discussion_mcp.codex.values import Mode


@dataclass(frozen=True)
class Reach:
    project: Path
    mode: Mode
    denials: Denials

    def hides(self, path: Path) -> bool:
        return self.denials.covers(path)

    def filesystem(self) -> dict[str, str]:
        if self.mode is not Mode.COMMANDS:
            return {":root": "deny"}
        return {":root": "read"} | dict.fromkeys(self.denials.patterns(), "deny")
