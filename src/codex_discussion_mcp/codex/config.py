"""Codex's configuration as Codex reports it: the user's, a project's and an administrator's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from codex_discussion_mcp.codex.home import LEGACY_SANDBOX
from codex_discussion_mcp.util.values import Value, parse
from codex_discussion_mcp.util.wire import Json

# The placeholders that a permission profile can use in place of a path, and what they stand for.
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
    # The remaining fields are set by us, not by Codex.
    # An administrator's values that override even a thread's own settings, by dotted key.
    overriding: dict[str, object] = field(default_factory=dict)
    loads_project_config: bool = False  # Whether a thread may load the project's config files.
    extra_models: Sequence[str] = ()  # The models that our policy lists under `models.extra`.

    @property
    def provider(self) -> str:
        return self.model_provider or "openai"

    @property
    def other_models(self) -> list[str]:
        """The models that the config names besides the default model."""
        return [name for name in (self.review_model, *self.extra_models) if name]

    @property
    def is_openais_own(self) -> bool:
        """Whether the provider is OpenAI itself, and not a gateway at another URL."""
        if self.provider != "openai":
            return False
        if not self.openai_base_url:
            return True
        chatgpt_url = self.chatgpt_base_url or "https://chatgpt.com/"
        return self.openai_base_url.startswith(("https://api.openai.com/", chatgpt_url))

    def denials(self) -> Iterator[str]:
        """Yield the paths denied by the user's permission profile and the profiles it extends."""
        profiles = dict(self.permissions or {})
        name = self.default_permissions
        while True:
            # Each profile is removed as it is read, so that a cycle of `extends` comes to an end.
            profile = profiles.pop(name or "", None)
            if not profile:
                return
            name = profile.get("extends")
            yield from _denied_paths(profile.get("filesystem") or {})


def _denied_paths(filesystem: Json) -> Iterator[str]:
    """Yield the paths that a profile's `filesystem` table denies.

    An entry is either `path = access`, or a table of the form `path = {subpath = access}`.
    """
    for key, entry in filesystem.items():
        base = _SPECIAL_PATHS.get(key, key)
        if base.startswith(":"):  # We know no path for this placeholder.
            continue
        access_by_subpath = entry if isinstance(entry, dict) else {".": entry}
        for subpath, access in access_by_subpath.items():
            if access in ("deny", "none"):
                yield base if subpath == "." else f"{base}/{subpath}"


@dataclass(frozen=True)
class ProjectConfig:
    """The settings that Codex would load in a project. `privacy/project.py` picks those we use."""

    merged: Config  # The user's settings, with the project's applied on top.
    layers: Sequence[Json] = ()  # The content of each project config file that Codex trusts.

    @classmethod
    def parse(cls, response: Json) -> Self:
        """Parse the response to a `config/read` request that had `includeLayers` set."""
        layers = []
        for layer in response["layers"]:
            if layer["name"]["type"] == "project" and not layer.get("disabledReason"):
                layers.append(layer["config"])
        return cls(parse_config(response), layers)


def without_project_config(folder: Path) -> Json:
    """Return a `projects` setting that makes Codex skip config files in and above `folder`."""
    return {str(path): {"trust_level": "untrusted"} for path in (folder, *folder.parents)}


def parse_config(response: Json) -> Config:
    """Parse the response to a `config/read` request."""
    origins = response.get("origins", {})
    layer_types = {key: origin["name"]["type"] for key, origin in origins.items()}
    overriding = {}
    for key, value in leaves(response["config"]):
        # Codex gives this type to the layer of an administrator's managed_config.toml.
        if layer_types.get(key, "").startswith("legacyManaged"):
            overriding[key] = value
    # Always set our own fields, so that a key of the same name in a config file cannot.
    our_fields = {"overriding": overriding, "loadsProjectConfig": False, "extraModels": []}
    return parse(Config, response["config"] | our_fields)


def leaves(value: Any, key: str = "") -> list[tuple[str, object]]:
    """Flatten nested tables and lists into pairs of a dotted key and a plain value.

    For example, `{"a": {"b": [7]}}` gives `[("a.b.0", 7)]`. Only the recursion passes `key`.
    """
    if not isinstance(value, dict | list):
        return [(key[1:], value)]  # Drop the leading dot.
    entries = value.items() if isinstance(value, dict) else enumerate(value)
    pairs = []
    for name, inner in entries:
        pairs += leaves(inner, f"{key}.{name}")
    return pairs


# The features of Codex that are switched off in every thread of ours.
FEATURES_OFF = (
    "plugins",
    "apps",
    "hooks",
    "goals",
    "memories",
    "image_generation",
    # The next two would turn sub-agents on, even though `agents.enabled` is false.
    "multi_agent_v2",
    "agent_message_board",
    "request_permissions_tool",
    "exec_permission_approvals",
    "skill_mcp_dependency_install",
    # A shell snapshot would give commands the variables that the user's shell files export.
    "shell_snapshot",
)
# The keys of an administrator's `network` table that give commands some access to the network.
_NETWORK_GRANTS = (
    "allowedDomains",
    "reviewDomains",
    "allowUnixSockets",
    "allowLocalBinding",
    "dangerouslyAllowAllUnixSockets",
)


@dataclass(frozen=True)
class Managed:
    """The managed settings: those that an administrator has imposed, and that we cannot change.

    They come from two places: `requirements`, and the values in `config.overriding`.
    """

    requirements: Json
    config: Config

    def opens_network(self) -> bool:
        """Return whether the administrator lets commands reach the network.

        Codex then runs commands through a proxy, but still reports that they have no network
        access.
        """
        network = self.requirements.get("network") or {}
        if network.get("enabled") is False:
            return False
        return any(network.get(key) for key in _NETWORK_GRANTS)

    def permission_settings(self) -> list[str]:
        """Name the managed settings that can replace our profile or approve a command for us."""
        setting_names = {
            "allowedPermissionProfiles": "allowed_permission_profiles",
            "defaultPermissions": "default_permissions",
            "allowedApprovalsReviewers": "allowed_approvals_reviewers",
        }
        required = [name for key, name in setting_names.items() if self.requirements.get(key)]
        tables = ("default_permissions", "permissions", "sandbox_mode", "approvals_reviewer")
        overridden = [key for key in self.config.overriding if key.split(".")[0] in tables]
        return required + overridden

    def warnings(self) -> list[str]:
        """Return a warning if the administrator forces on anything that we would switch off."""
        names = ", ".join(dict.fromkeys(self._forced_on()))
        if not names:
            return []
        return [
            "Your administrator's managed settings for Codex keep these on, so this server cannot "
            f"restrict them: {names}."
        ]

    def _forced_on(self) -> Iterator[str]:
        """Yield the name of each unwanted setting that is forced on. A name may be repeated."""
        features = self.requirements.get("featureRequirements") or {}
        unwanted = (*FEATURES_OFF, LEGACY_SANDBOX)
        for name in unwanted:
            if features.get(name):
                yield f"features.{name}"
        hooks = self.requirements.get("hooks") or {}
        if any(isinstance(entries, list) and entries for entries in hooks.values()):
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
