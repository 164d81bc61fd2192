"""Lists the well-known places in which tools keep credentials, and checks settings files for any.

A credential store, such as ~/.ssh or ~/.npmrc, is hidden from Codex whatever it contains. A
settings file, such as ~/.gitconfig, is protected only if a credential is found in it.
"""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from codex_discussion_mcp.git.layout import git_folders
from codex_discussion_mcp.masking.masker import Masker
from codex_discussion_mcp.masking.values import secret_values
from codex_discussion_mcp.privacy.walks import walk
from codex_discussion_mcp.util.system import SYSTEMS
from codex_discussion_mcp.util.wire import file_text

# Shell start-up files are hidden because people export keys in them. Codex's commands do not need
# them, since `environment.py` supplies PATH and the other variables.
SHELL_FILES = """
    .profile .bashrc .bash_profile .bash_login .bash_aliases .zshrc .zshenv .zprofile .zlogin
    .zlogout .config/fish .config/nushell .cshrc .tcshrc .kshrc
""".split()  # noqa: SIM905
# The credential stores, relative to the home folder.
_IN_HOME = """
    .ssh .gnupg .password-store .netrc .authinfo .pgpass .my.cnf .env .envrc .vault-token
    .config/op .config/sops .config/age .config/ngrok .config/netlify .netlify .config/.wrangler
    .wrangler/config .local/share/com.vercel.cli .config/configstore .config/stripe .sentryclirc
    .dbt/profiles.yml .snowflake .kaggle .bundle/config .bunfig.toml .condarc
    .mylogin.cnf .dockercfg .config/Claude/claude_desktop_config.json
    .local/share/opencode/auth.json .ngrok2 .doppler
    .aws .azure .kube .oci .boto .s3cfg .config/gcloud .config/doctl .config/hcloud .config/rclone
    .terraformrc .terraform.d/credentials.tfrc.json .pulumi/credentials.json .fly/config.yml
    .databrickscfg .docker/config.json .config/containers/auth.json .config/helm
    .config/gh .config/hub .config/glab-cli .git-credentials .config/git/credentials
    .npmrc .yarnrc .yarnrc.yml .pypirc .config/pip .pip .config/pypoetry/auth.toml
    .config/uv/uv.toml .local/share/uv/credentials .cargo/credentials .cargo/credentials.toml
    .gem/credentials .m2/settings.xml .gradle/gradle.properties .nuget/NuGet/NuGet.Config
    .composer/auth.json .config/composer/auth.json
    .dotnet/corefx .cache/huggingface/token .cache/huggingface/stored_tokens
    .bash_history .zsh_history .zhistory .histfile .python_history .node_repl_history
    .psql_history .mysql_history .sqlite_history .local/share/fish .local/share/atuin
    .claude.json .claude/.credentials.json .claude/settings.json .claude/shell-snapshots
    .claude/backups .claude.json.backup .gemini/oauth_creds.json .gemini/mcp-oauth-tokens.json
    .gemini/.env .gemini/settings.json .gemini/config/mcp_config.json .cursor/mcp.json
    .config/cursor/auth.json .config/github-copilot .config/Code/User/mcp.json
    .config/nix/nix.conf .config/nix/netrc .config/cachix .config/attic .config/sops-nix
    .kiro/settings/mcp.json .local/share/kiro-cli .local/share/amazon-q .codex/auth.json
""".split()  # noqa: SIM905
_IN_CODEX_HOME = (
    "auth.json",
    ".credentials.json",
    "secrets",
    ".env",
    "config.toml",
    "history.jsonl",
    "shell_snapshots",
)
# Folders in the home folder, each with the environment variable that can move it elsewhere.
_MOVABLE_FOLDERS = {
    ".config/": "XDG_CONFIG_HOME",
    ".local/share/": "XDG_DATA_HOME",
    ".cache/": "XDG_CACHE_HOME",
    ".claude/": "CLAUDE_CONFIG_DIR",
    ".cargo/": "CARGO_HOME",
    ".docker/": "DOCKER_CONFIG",
}
# Environment variables whose value is the path of a credential store, or a list of such paths.
_STORE_VARIABLES = (
    "GNUPGHOME",
    "KUBECONFIG",
    "AWS_SHARED_CREDENTIALS_FILE",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "CLOUDSDK_CONFIG",
    "AZURE_CONFIG_DIR",
    "GH_CONFIG_DIR",
    "NETRC",
    "HISTFILE",
)
# Codex can always read /etc. These files are usually for root only, but containers often run as
# root.
_IN_SYSTEM = ("/etc/nix/netrc", "/etc/apt/auth.conf")

MAX_SETTINGS_BYTES = 2**20
# A line that begins with "#" or ";", or an XML comment.
_COMMENT = re.compile(r"^[ \t]*[#;].*|<!--(?s:.*?)(?:-->|\Z)", re.MULTILINE)
# The text just before a credential, such as `_authToken=`, `"password":`, `<password>`, or the
# `https://` of "https://user:token@host".
_BEFORE_A_CREDENTIAL = re.compile(
    r"""(?:token|passw(?:or)?d|secret|_auth|[_-]key|apikey|extraheader|smtppass)s?["']?[ \t]*[=:]"""
    r"""|<password>|https?://(?=[^/\s@"]{1,2000}@)""",
    re.IGNORECASE,
)
# A value that is masked in full, such as ` "[masked npm token]"` or `user:[masked password]@`.
_MASKED_VALUE = re.compile(
    r"""[ \t"']*(?:[^/\s@:"]*:)?\[masked [\w ]+\](?:["'<@]|[ \t\r]*$)""", re.M
)


def holds_a_credential(settings_file: Path) -> bool:
    """Return whether a tool's settings file has a token, a password, or a URL with either."""
    text = _settings_text(settings_file)
    if Masker().find(text):
        return True
    without_comments = _COMMENT.sub("", text)
    return bool(_BEFORE_A_CREDENTIAL.search(without_comments))


def can_be_masked(settings_file: Path) -> bool:
    """Return whether the masker would mask every credential in a settings file in full."""
    text = _settings_text(settings_file)
    masker = Masker()
    masker.values.add(secret_values(text))
    masked = _COMMENT.sub("", masker.mask(text))
    for match in _BEFORE_A_CREDENTIAL.finditer(masked):
        if not _MASKED_VALUE.match(masked, match.end()):
            return False
    return True


def _settings_text(settings_file: Path) -> str:
    with suppress(OSError):  # If we cannot read the file, Codex's commands cannot either.
        if settings_file.is_file():
            with settings_file.open("rb") as file:
                return file_text(file.read(MAX_SETTINGS_BYTES))
    return ""


def settings_folders(variables: Mapping[str, str]) -> dict[Path, int]:
    """Return the folders in which programs keep settings, each with how deep to search it."""
    home = Path.home()
    depths = {}
    for entry in walk(home, max_depth=1):
        if entry.name.startswith("."):
            depths[Path(entry.path)] = 1
    for prefix in (".config/", ".local/share/"):
        moved_to = variables.get(_MOVABLE_FOLDERS[prefix])
        depths[Path(moved_to or home / prefix)] = 2
    depths[home / "Library/Preferences"] = 2
    return {folder.resolve(): depth for folder, depth in depths.items() if os.path.isdir(folder)}


def git_settings_files(root: Path) -> list[Path]:
    """Return the paths of a checkout's git config files, where a remote's URL may hold a token."""
    files = []
    own_and_common = git_folders(root)[:2]  # These two differ only in a linked worktree.
    for folder in dict.fromkeys(own_and_common):
        files += [folder / "config", folder / "config.worktree"]
        files += folder.glob("modules/*/config")  # A submodule has one even if not checked out.
    return files


def users_git_settings(variables: Mapping[str, str]) -> list[Path]:
    """Return the paths at which git looks for its global and its system-wide config."""
    config_home = Path(variables.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    custom_config = variables.get("GIT_CONFIG_GLOBAL") or os.devnull
    return [
        Path.home() / ".gitconfig",
        config_home / "git/config",
        Path(custom_config),
        Path("/etc/gitconfig"),
    ]


def credential_stores(codex_home: Path, variables: Mapping[str, str]) -> Iterator[Path]:
    """Yield the credential files and folders that exist, and symlinks to files in those folders."""
    existing = filter(os.path.exists, _possible_stores(codex_home, variables))
    for path in map(Path, existing):
        if path.is_file():  # This leaves out a shell history that is a symlink to /dev/null.
            yield path
        elif path.is_dir():
            yield path
            # Hiding the folder does not hide the target of a symlink in it.
            for entry in walk(path, max_depth=1):
                if entry.is_symlink() and os.path.isfile(entry.path):
                    yield Path(entry.path)


def _possible_stores(codex_home: Path, variables: Mapping[str, str]) -> list[str]:
    """Return every path at which a credential store may be.

    The paths are strings, because building so many `Path`s would cost each turn several ms.
    """
    home = os.path.expanduser("~")
    names = [*_IN_HOME, *SHELL_FILES]
    for system in SYSTEMS:  # Linux and macOS may share one home folder.
        names += system.credential_stores
    paths = [f"{home}/{name}" for name in names]
    paths += [f"{codex_home}/{name}" for name in _IN_CODEX_HOME]
    paths += [path for path in _IN_SYSTEM if os.access(path, os.R_OK)]
    for prefix, variable in _MOVABLE_FOLDERS.items():
        moved_to = variables.get(variable)
        if not moved_to:
            continue
        for name in names:
            if name.startswith(prefix):
                paths.append(f"{moved_to}/{name.removeprefix(prefix)}")
    zsh_folder = variables.get("ZDOTDIR")
    if zsh_folder:
        paths += [f"{zsh_folder}/{name}" for name in names if name.startswith((".z", ".histfile"))]
    for variable in _STORE_VARIABLES:
        listed = variables.get(variable, "").split(os.pathsep)
        paths += filter(os.path.isabs, listed)
    return paths
