"""Where credentials are kept: the stores in the home folder, and settings files that hold one."""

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

# People export keys in these. Commands get PATH and its kin from us, and need none of them.
SHELL_FILES = """
    .profile .bashrc .bash_profile .bash_login .bash_aliases .zshrc .zshenv .zprofile .zlogin
    .zlogout .config/fish .config/nushell .cshrc .tcshrc .kshrc
""".split()  # noqa: SIM905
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
    *("auth.json", ".credentials.json", "secrets", ".env", "config.toml"),
    *("history.jsonl", "shell_snapshots"),
)
_MOVED_FOLDERS = {
    ".config/": "XDG_CONFIG_HOME",
    ".local/share/": "XDG_DATA_HOME",
    ".cache/": "XDG_CACHE_HOME",
    ".claude/": "CLAUDE_CONFIG_DIR",
    ".cargo/": "CARGO_HOME",
    ".docker/": "DOCKER_CONFIG",
}
_NAMED_STORES = (
    *("GNUPGHOME", "KUBECONFIG", "AWS_SHARED_CREDENTIALS_FILE", "GOOGLE_APPLICATION_CREDENTIALS"),
    *("CLOUDSDK_CONFIG", "AZURE_CONFIG_DIR", "GH_CONFIG_DIR", "NETRC", "HISTFILE"),
)
# Every scope has /etc. Most of these are readable only for root, as which containers often run.
_IN_SYSTEM = ("/etc/nix/netrc", "/etc/apt/auth.conf")

MAX_SETTINGS_BYTES = 2**20
_COMMENT = re.compile(r"^[ \t]*[#;].*|<!--(?s:.*?)(?:-->|\Z)", re.MULTILINE)
_CREDENTIAL = re.compile(
    r"""(?:token|passw(?:or)?d|secret|_auth|[_-]key|apikey|extraheader|smtppass)s?["']?[ \t]*[=:]"""
    r"""|<password>|https?://(?=[^/\s@"]{1,2000}@)""",
    re.IGNORECASE,
)
_MASKED_VALUE = re.compile(
    r"""[ \t"']*(?:[^/\s@:"]*:)?\[masked [\w ]+\](?:["'<@]|[ \t\r]*$)""", re.M
)


def holds_a_credential(settings_file: Path) -> bool:
    """Whether a tool's settings file has a token, a password, or an address with either."""
    text = _settings_text(settings_file)
    return bool(Masker().find(text) or _CREDENTIAL.search(_COMMENT.sub("", text)))


def can_be_masked(settings_file: Path) -> bool:
    """Whether the masker would catch each credential in a settings file, wherever it is printed."""
    text = _settings_text(settings_file)
    masker = Masker()
    masker.values.add(secret_values(text))
    masked = _COMMENT.sub("", masker.mask(text))
    return all(_MASKED_VALUE.match(masked, name.end()) for name in _CREDENTIAL.finditer(masked))


def _settings_text(settings_file: Path) -> str:
    with suppress(OSError):  # Commands cannot read it either.
        if settings_file.is_file():
            with settings_file.open("rb") as file:
                return file_text(file.read(MAX_SETTINGS_BYTES))
    return ""


def settings_folders(variables: Mapping[str, str]) -> dict[Path, int]:
    """The folders in which programs keep their logins, with the depth at which those lie."""
    home = Path.home()
    folders = {Path(entry.path): 1 for entry in walk(home, max_depth=1) if entry.name[0] == "."}
    for prefix in (".config/", ".local/share/"):
        folders[Path(variables.get(_MOVED_FOLDERS[prefix]) or home / prefix)] = 2
    folders[home / "Library/Preferences"] = 2
    return {folder.resolve(): depth for folder, depth in folders.items() if os.path.isdir(folder)}


def git_settings_files(root: Path) -> list[Path]:
    """The files in a checkout's git folders that may have a remote's address."""
    files = []
    for folder in dict.fromkeys(git_folders(root)[:2]):
        files += [folder / "config", folder / "config.worktree"]
        files += folder.glob("modules/*/config")  # A submodule need not be checked out.
    return files


def users_git_settings(variables: Mapping[str, str]) -> list[Path]:
    config_home = Path(variables.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    named = variables.get("GIT_CONFIG_GLOBAL") or os.devnull
    return [
        Path.home() / ".gitconfig",
        config_home / "git/config",
        Path(named),
        Path("/etc/gitconfig"),
    ]


def credential_stores(codex_home: Path, variables: Mapping[str, str]) -> Iterator[Path]:
    """The credential files and folders that exist, and the files that they link to."""
    home = os.path.expanduser("~")  # As strings: pathlib would cost each turn several ms.
    # Of every system, since one home folder can serve both.
    names = [
        *_IN_HOME,
        *SHELL_FILES,
        *(name for each in SYSTEMS for name in each.credential_stores),
    ]
    paths = [f"{home}/{name}" for name in names]
    paths += [f"{codex_home}/{name}" for name in _IN_CODEX_HOME]
    paths += [path for path in _IN_SYSTEM if os.access(path, os.R_OK)]
    for prefix, variable in _MOVED_FOLDERS.items():
        moved = variables.get(variable)
        if moved:
            paths += [f"{moved}/{n[len(prefix) :]}" for n in names if n.startswith(prefix)]
    moved = variables.get("ZDOTDIR")
    if moved:
        paths += [f"{moved}/{name}" for name in names if name.startswith((".z", ".histfile"))]
    for variable in _NAMED_STORES:
        paths += filter(os.path.isabs, variables.get(variable, "").split(os.pathsep))
    for path in map(Path, filter(os.path.exists, paths)):
        if path.is_file():  # A history is often a link to /dev/null.
            yield path
        elif path.is_dir():
            yield path
            inside = walk(path, max_depth=1)
            yield from (Path(e.path) for e in inside if e.is_symlink() and os.path.isfile(e.path))
