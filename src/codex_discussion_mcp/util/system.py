"""All that differs between Linux and macOS, as values. A test can choose either on any machine."""

import sys
from dataclasses import dataclass
from pathlib import Path

_SUPPORT = (
    *("Claude/claude_desktop_config.json", "Code/User/mcp.json", "Code/User/globalStorage"),
    *("Cursor/User/globalStorage", "kiro-cli", "amazon-q", "doctl", "glab-cli", "sops", "ngrok"),
    *("com.vercel.cli", "pip", "pypoetry/auth.toml", "Bitwarden CLI", "nushell"),
    *("Google/Chrome", "BraveSoftware", "Firefox", "Slack"),
)
_PREFERENCES = ("helm", "pypoetry/auth.toml", "netlify", ".wrangler")


@dataclass(frozen=True)
class System:
    name: str
    credential_stores: tuple[str, ...]  # In the home folder, beyond those of every system.
    refusal: str  # What a command is told when the sandbox keeps a file from it.
    sandbox_cure: str
    app_settings: str | None = None  # In the home folder, where it is not XDG_CONFIG_HOME.
    toolchains: tuple[str, ...] = ()  # What commands need, beyond what `ecosystems.py` lists.
    open_temporary_folders: tuple[str, ...] = ()  # Which a narrow scope would make writable.
    prompting_folders: tuple[str, ...] = ()  # In the home folder. A look inside raises a dialog.
    data_volume: str | None = None  # A second path to the whole disk, which is no link.
    managed_preferences: str | None = None  # Where device management puts Codex's requirements.
    has_git_shim: bool = False
    grants_usr_local: bool = True  # Whether Codex's smallest profile has all of that folder.
    no_namespace: str | None = None  # Why replays run in a copy, if they always do.


LINUX = System(
    name="Linux",
    credential_stores=(
        *(".local/share/keyrings", ".local/share/kwalletd", ".mozilla/firefox"),
        *(".config/google-chrome", ".config/chromium", ".config/BraveSoftware", ".config/Slack"),
        *(".config/Code/User/globalStorage", ".config/Cursor/User/globalStorage"),
        ".config/Bitwarden CLI",
    ),
    refusal="Permission denied",
    sandbox_cure=(
        "It needs user namespaces. On Ubuntu, give bwrap an AppArmor profile; in Docker, pass "
        "`--security-opt seccomp=unconfined --security-opt apparmor=unconfined`. "
        "See docs/reference/troubleshooting.md."
    ),
)
MACOS = System(
    name="macOS",
    credential_stores=(
        *("Library/Keychains", "Library/Cookies", ".zsh_sessions", ".bash_sessions"),
        *(f"Library/Preferences/{name}" for name in _PREFERENCES),
        *(f"Library/Application Support/{name}" for name in _SUPPORT),
    ),
    refusal="Operation not permitted",
    sandbox_cure=(
        "macOS starts no sandbox inside another, so run this server outside your agent's own. "
        "See docs/reference/troubleshooting.md."
    ),
    app_settings="Library/Application Support",
    toolchains=("/Library/Developer/CommandLineTools", "/Library/Java/JavaVirtualMachines"),
    open_temporary_folders=("/private/tmp", "/private/var/tmp"),
    prompting_folders=(
        "Desktop",
        "Documents",
        "Downloads",
        "Library",
        "Movies",
        "Music",
        "Pictures",
    ),
    data_volume="/System/Volumes/Data",
    managed_preferences="/Library/Managed Preferences",
    has_git_shim=True,
    grants_usr_local=False,
    no_namespace="macOS cannot give a command a loopback or a file system of its own",
)
SYSTEMS = (LINUX, MACOS)
CURRENT = MACOS if sys.platform == "darwin" else LINUX


def system() -> System:
    return CURRENT


SYSTEM_FOLDERS = ("/bin", "/etc", "/lib", "/lib32", "/lib64", "/sbin", "/usr")


def is_in_system(path: Path) -> bool:
    """Whether every scope has this path, as a part of the operating system."""
    if path.is_relative_to("/usr/local"):
        return system().grants_usr_local
    return f"/{''.join(path.parts[1:2])}" in SYSTEM_FOLDERS
