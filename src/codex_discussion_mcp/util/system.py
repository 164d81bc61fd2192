"""Describes how Linux and macOS differ.

The differences are plain values, so that a test can choose either system on any machine.
"""

import sys
from dataclasses import dataclass
from pathlib import Path

# Where macOS programs keep credentials, in ~/Library/Application Support and ~/Library/Preferences.
_IN_APPLICATION_SUPPORT = (
    *("Claude/claude_desktop_config.json", "Code/User/mcp.json", "Code/User/globalStorage"),
    *("Cursor/User/globalStorage", "kiro-cli", "amazon-q", "doctl", "glab-cli", "sops", "ngrok"),
    *("com.vercel.cli", "pip", "pypoetry/auth.toml", "Bitwarden CLI", "nushell"),
    *("Google/Chrome", "BraveSoftware", "Firefox", "Slack"),
)
_IN_PREFERENCES = ("helm", "pypoetry/auth.toml", "netlify", ".wrangler")


@dataclass(frozen=True)
class System:
    """The paths, messages and quirks of one operating system."""

    name: str
    # This system's own places for credentials, relative to the home folder.
    credential_stores: tuple[str, ...]
    refusal: str  # The error text that a command gets when the sandbox denies it a file.
    sandbox_cure: str  # Our advice to the user when Codex's sandbox does not start.
    # Where programs keep settings, relative to the home folder. None stands for XDG_CONFIG_HOME.
    app_settings: str | None = None
    toolchains: tuple[str, ...] = ()  # Folders that commands need, beyond those in `ecosystems.py`.
    # ":minimal" is Codex's name for the system's own folders, to which we give commands access.
    # Granting it leaves the folders below writable, unless we deny them.
    # See https://github.com/openai/codex/issues/32395.
    open_temporary_folders: tuple[str, ...] = ()
    # Folders in the home folder that cannot be listed without showing the user a permission dialog.
    prompting_folders: tuple[str, ...] = ()
    data_volume: str | None = None  # A second path to the user's disk, which is not a symlink.
    managed_preferences: str | None = None  # Where device management puts Codex's requirements.
    # Whether /usr/bin/git is Apple's shim, which prints errors when the sandbox denies its cache.
    # See https://github.com/openai/codex/issues/25991.
    has_git_shim: bool = False
    grants_usr_local: bool = True  # Whether ":minimal" includes all of /usr/local.
    no_namespace: str | None = None  # Why our bubblewrap sandbox can never run here, if it cannot.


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
        "It needs Linux user namespaces. On Ubuntu, give bwrap an AppArmor profile. In Docker, "
        "pass `--security-opt seccomp=unconfined --security-opt apparmor=unconfined`. "
        "See docs/reference/troubleshooting.md."
    ),
)
MACOS = System(
    name="macOS",
    credential_stores=(
        *("Library/Keychains", "Library/Cookies", ".zsh_sessions", ".bash_sessions"),
        *(f"Library/Preferences/{name}" for name in _IN_PREFERENCES),
        *(f"Library/Application Support/{name}" for name in _IN_APPLICATION_SUPPORT),
    ),
    refusal="Operation not permitted",
    sandbox_cure=(
        "macOS allows no sandbox inside another, so run this server outside your agent's sandbox. "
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
    """Return the running system. Call this instead of importing CURRENT, which tests replace."""
    return CURRENT


SYSTEM_FOLDERS = ("/bin", "/etc", "/lib", "/lib32", "/lib64", "/sbin", "/usr")


def is_in_system(path: Path) -> bool:
    """Return whether `path` is part of the operating system, which any sandbox profile can read."""
    # `is_relative_to` is too slow for the hundreds of symlinks in /usr/bin.
    if path.parts[:3] == ("/", "usr", "local"):
        return system().grants_usr_local
    top_folder = "/" + "".join(path.parts[1:2])
    return top_folder in SYSTEM_FOLDERS
