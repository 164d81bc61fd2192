"""Codex's configuration as Codex reports it: the user's, a project's and an administrator's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from codex_discussion_mcp.codex.home import LEGACY_SANDBOX
from codex_discussion_mcp.util.values import Value, parse
from codex_discussion_mcp.util.wire import Json

_SPECIAL_PATHS = {
    ":workspace_roots": ".",
    ":project_roots": ".",
    ":root": "/",
    ":slash_tmp": "/tmp",
}


@dataclass(frozen=True, kw_only=True)
class Config(Value):
    """Codex's settings. Fields that are not named here are ignored."""

    model: str | None = None
    review_model: str | None = None
    model_reasoning_effort: str | None = None
    model_provider: str | None = None
    model_context_window: int | None = None
    model_catalog_json: Path | None = None
    openai_base_url: str | None = None
    chatgpt_base_url: str | None = None
    developer_instructions: str | None = None
    cli_auth_credentials_store: str | None = None
    default_permissions: str | None = None
    permissions: dict[str, Any] | None = None
    shell_environment_policy: Json | None = None
    project_root_markers: list[str] | None = None
    project_doc_fallback_filenames: list[str] | None = None
    project_doc_max_bytes: int | None = None
    projects: dict[str, Json] | None = None
    features: Json | None = None
    skills: Json | None = None
    model_providers: dict[str, Json] | None = None
    mcp_servers: dict[str, object] | None = None
    # By dotted key: managed values that beat a thread's own.
    overriding: dict[str, object] = field(default_factory=dict)
    loads_project_config: bool = False  # This and the next are set by us, not by Codex.
    extra_models: Sequence[str] = ()

    @property
    def provider(self) -> str:
        return self.model_provider or "openai"

    @property
    def other_models(self) -> list[str]:
        """The models that it names beside the default."""
        return list(filter(None, [self.review_model, *self.extra_models]))

    @property
    def is_openais_own(self) -> bool:
        """Whether the provider is OpenAI itself, and no gateway that stands in for it."""
        own = ("https://api.openai.com/", self.chatgpt_base_url or "https://chatgpt.com/")
        return self.provider == "openai" and (self.openai_base_url or own[0]).startswith(own)

    def denials(self) -> Iterator[str]:
        """The paths that the selected permission profile denies, or one that it extends."""
        profiles, name = dict(self.permissions or {}), self.default_permissions
        while profile := profiles.pop(name or "", None):
            name = profile.get("extends")
            for key, access in (profile.get("filesystem") or {}).items():
                base = _SPECIAL_PATHS.get(key, key)
                for rest, each in access.items() if isinstance(access, dict) else [(".", access)]:
                    if each in ("deny", "none") and not base.startswith(":"):
                        yield base if rest == "." else f"{base}/{rest}"


@dataclass(frozen=True)
class ProjectConfig:
    """What Codex would load in a project. Only `privacy/project.py` says which of it counts."""

    merged: Config
    layers: Sequence[Json] = ()  # The content of each of the project's files that Codex trusts.

    @classmethod
    def parse(cls, read: Json) -> Self:
        layers = [
            layer["config"]
            for layer in read["layers"]
            if layer["name"]["type"] == "project" and not layer.get("disabledReason")
        ]
        return cls(parse_config(read), layers)


def without_project_config(folder: Path) -> Json:
    """A value for `projects` with which Codex loads no config file from `folder` or above it."""
    return {str(each): {"trust_level": "untrusted"} for each in (folder, *folder.parents)}


def parse_config(read: Json) -> Config:
    layers = {key: origin["name"]["type"] for key, origin in read.get("origins", {}).items()}
    overriding = {
        key: value
        for key, value in leaves(read["config"])
        if layers.get(key, "").startswith("legacyManaged")
    }
    ours = {"overriding": overriding, "loadsProjectConfig": False, "extraModels": []}
    return parse(Config, read["config"] | ours)


def leaves(value: Any, key: str = "") -> list[tuple[str, object]]:
    """Each plain value in nested tables and lists, with its dotted key."""
    if not isinstance(value, dict | list):
        return [(key[1:], value)]
    entries = value.items() if isinstance(value, dict) else enumerate(value)
    return [leaf for name, inner in entries for leaf in leaves(inner, f"{key}.{name}")]


FEATURES_OFF = (
    *("plugins", "apps", "hooks", "goals", "memories", "image_generation"),
    *("multi_agent_v2", "agent_message_board"),  # These override `agents.enabled`.
    *("request_permissions_tool", "exec_permission_approvals", "skill_mcp_dependency_install"),
    "shell_snapshot",  # It would bring back what the user's shell files export.
)
_OPENINGS = (
    *("allowedDomains", "reviewDomains", "allowUnixSockets", "allowLocalBinding"),
    "dangerouslyAllowAllUnixSockets",
)


@dataclass(frozen=True)
class Managed:
    requirements: Json
    config: Config

    def opens_network(self) -> bool:
        """Whether the administrator lets commands reach the network.

        Codex then runs commands through a proxy, and still reports no network access.
        """
        network = self.requirements.get("network") or {}
        return network.get("enabled") is not False and any(map(network.get, _OPENINGS))

    def permission_settings(self) -> list[str]:
        """The managed settings that can replace our profile, or approve a command for us."""
        required = {
            "allowedPermissionProfiles": "allowed_permission_profiles",
            "defaultPermissions": "default_permissions",
            "allowedApprovalsReviewers": "allowed_approvals_reviewers",
        }
        names = [name for key, name in required.items() if self.requirements.get(key)]
        tables = ("default_permissions", "permissions", "sandbox_mode", "approvals_reviewer")
        return names + [key for key in self.config.overriding if key.split(".")[0] in tables]

    def warnings(self) -> list[str]:
        names = ", ".join(dict.fromkeys(self._forced()))
        if not names:
            return []
        return [f"A managed setting keeps these on, outside our isolation: {names}."]

    def _forced(self) -> Iterator[str]:
        features = self.requirements.get("featureRequirements") or {}
        unwanted = (*FEATURES_OFF, LEGACY_SANDBOX)
        yield from (f"features.{name}" for name in unwanted if features.get(name))
        if any(isinstance(v, list) and v for v in (self.requirements.get("hooks") or {}).values()):
            yield "hooks"
        for key, value in self.config.overriding.items():
            match key.split("."):
                case ["notify" | "hooks" as name, *_] if value:
                    yield name
                case ["mcp_servers", *_, "enabled"] | ["agents", "enabled"] if value:
                    yield key.removesuffix(".enabled")
                case ["features", name, *_] if value and name in unwanted:
                    yield f"features.{name}"
                case ["web_search"] if value != "disabled":
                    yield key
                case ["shell_environment_policy", *_]:
                    yield "shell_environment_policy"
