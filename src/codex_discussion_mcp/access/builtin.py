"""What is hidden with no set-up: credential stores, and a project's untracked secrets."""

import asyncio
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from codex_discussion_mcp.access.walk import Walk, is_generated
from codex_discussion_mcp.errors import DiscussionError
from codex_discussion_mcp.git.command import Git, literal
from codex_discussion_mcp.git.layout import root_of

# People export keys in these. Commands get PATH and its kin from us, and need none of them.
SHELL_FILES = """
    .profile .bashrc .bash_profile .bash_login .bash_aliases .zshrc .zshenv .zprofile .zlogin
    .config/fish
""".split()  # noqa: SIM905
_IN_HOME = """
    .ssh .gnupg .password-store .netrc .authinfo .pgpass .my.cnf .env .envrc .vault-token
    .local/share/keyrings Library/Keychains .config/op .config/sops
    .aws .azure .kube .oci .boto .s3cfg .config/gcloud .config/doctl .config/hcloud .config/rclone
    .terraformrc .terraform.d/credentials.tfrc.json .pulumi/credentials.json .fly/config.yml
    .databrickscfg .docker/config.json .config/containers/auth.json .config/helm
    .config/gh .config/hub .config/glab-cli .git-credentials .config/git/credentials
    .npmrc .yarnrc .yarnrc.yml .pypirc .config/pip .pip .config/pypoetry/auth.toml
    .config/uv/uv.toml .local/share/uv/credentials .cargo/credentials .cargo/credentials.toml
    .gem/credentials .m2/settings.xml .gradle/gradle.properties .nuget/NuGet/NuGet.Config
    .composer/auth.json .config/composer/auth.json
    .cache/huggingface/token .cache/huggingface/stored_tokens
    .bash_history .zsh_history .zhistory .histfile .python_history .node_repl_history
    .psql_history .mysql_history .sqlite_history .local/share/fish .local/share/atuin
    .claude.json .claude/.credentials.json .claude/settings.json .claude/shell-snapshots
    .claude/backups .claude.json.backup .gemini/oauth_creds.json .gemini/mcp-oauth-tokens.json
    .gemini/.env .gemini/settings.json .gemini/config/mcp_config.json .cursor/mcp.json
    .config/cursor/auth.json .config/github-copilot .config/Code/User/mcp.json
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
_SECRET_NAME = re.compile(
    r"(?!.*\.(example|sample|template|dist|defaults|tpl)(\.|$))"
    r"(\.env(\..+|rc)?|id_(rsa|dsa|ecdsa|ed25519)(?!.*\.pub$).*|.+\.(pem|key|p8|p12|pfx|ppk|jks)"
    r"|\.netrc|\.npmrc|\.pypirc|\.git-credentials)$",
    re.IGNORECASE,
)
CROWD = 50  # So many secrets in one folder hide the folder: each entry slows every command.


def credential_stores(codex_home: Path) -> Iterator[Path]:
    """Those that exist, with the links in them, which dotfile managers make."""
    home = os.path.expanduser("~")  # As strings: pathlib would cost each turn several ms.
    paths = [f"{home}/{name}" for name in (*_IN_HOME, *SHELL_FILES)]
    paths += [f"{codex_home}/{name}" for name in _IN_CODEX_HOME]
    for prefix, variable in _MOVED_FOLDERS.items():
        if moved := os.environ.get(variable):
            paths += [f"{moved}/{n[len(prefix) :]}" for n in _IN_HOME if n.startswith(prefix)]
    for variable in _NAMED_STORES:
        paths += filter(os.path.isabs, os.environ.get(variable, "").split(os.pathsep))
    for path in map(Path, filter(os.path.exists, paths)):
        if path.is_file():  # A history is often a link to /dev/null.
            yield path
        elif path.is_dir():
            yield path
            inside = Walk(path, max_depth=1)
            yield from (Path(e.path) for e in inside if e.is_symlink() and os.path.isfile(e.path))


async def project_secrets(root: Path, project: Path) -> tuple[list[Path], bool]:
    """Also whether the whole project was searched."""
    walk = Walk(root, is_generated)

    def search() -> set[Path]:
        named = (entry.path for entry in walk if _SECRET_NAME.match(entry.name))
        return {Path(os.path.realpath(path)) for path in named if os.path.isfile(path)}

    found = await asyncio.to_thread(search)
    found -= await _tracked(found)
    counts = Counter(path.parent for path in found if not project.is_relative_to(path.parent))
    return [p.parent if counts[p.parent] >= CROWD else p for p in found], walk.is_whole


async def _tracked(paths: set[Path]) -> set[Path]:
    by_repository = defaultdict(list)
    for path in paths:
        by_repository[root_of(path.parent)].append(path)
    tracked: set[Path] = set()
    for root, files in by_repository.items():
        with suppress(DiscussionError):  # In doubt, it is a secret.
            if root:
                only = [literal(f.relative_to(root)) for f in files] if len(files) < CROWD else []
                tracked |= {root / name for name in await Git(root).paths("ls-files", "-z", *only)}
    return tracked
