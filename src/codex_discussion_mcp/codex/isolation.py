"""The settings under which every thread runs, and the check that Codex took them.

Codex's `sandbox: "read-only"` is not used: a saved "allow" rule writes through it, and it
replaces the profile below. An allowed command stays in the sandbox only while the profile
denies at least one read, which auth.json always is.
"""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field

from codex_discussion_mcp.codex.values import Config, Mode
from codex_discussion_mcp.errors import DiscussionError
from codex_discussion_mcp.wire import Json

_FEATURES_OFF = (
    *("plugins", "apps", "hooks", "goals", "memories", "image_generation"),
    *("multi_agent_v2", "agent_message_board"),  # These override `agents.enabled`.
    *("request_permissions_tool", "exec_permission_approvals", "skill_mcp_dependency_install"),
    "use_legacy_landlock",  # That sandbox cannot deny reads.
)

# Each of these would read a file, and so need the sandbox.
_TEXT_ONLY = {
    "features.shell_tool": False,
    "features.view_image": False,
    "project_doc_max_bytes": 0,
}


@dataclass(frozen=True)
class Isolation:
    config: Config
    mode: Mode
    filesystem: Mapping[str, str]
    instructions: str
    # Unguessable, because tables merge: a user's profile of the same name could add write access.
    profile: str = field(default_factory=lambda: f"discussion-{secrets.token_hex(12)}")

    def thread_settings(self) -> Json:
        """For every start, resume and fork: Codex remembers only the source."""
        overrides = {
            "default_permissions": self.profile,
            "permissions": {self.profile: {"filesystem": self.filesystem}},
            # By name, since an empty table merges into nothing. Nested, since names may hold dots.
            "mcp_servers": {name: {"enabled": False} for name in self.config.mcp_servers or {}},
            "notify": [],
            "agents.enabled": False,
            **{f"features.{feature}": False for feature in _FEATURES_OFF},
        }
        return {
            "config": overrides | ({} if self.mode is Mode.COMMANDS else _TEXT_ONLY),
            "approvalPolicy": "never",
            "approvalsReviewer": "user",
            "developerInstructions": self.instructions,
            "threadSource": self.mode.value,
        }

    def verify(self, opened: Json) -> None:
        match opened:
            case {
                "activePermissionProfile": {"id": self.profile},
                "sandbox": {"type": "readOnly", "networkAccess": False},
                "approvalPolicy": "never",
            }:
                return
        reported = {
            key: opened.get(key) for key in ("sandbox", "activePermissionProfile", "approvalPolicy")
        }
        raise DiscussionError(
            "ISOLATION_FAILED",
            f"Codex did not take our read-only profile, so nothing ran. It reported {reported}. "
            "Update Codex, and check whether a managed configuration overrides permissions.",
        )
