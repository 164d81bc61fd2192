"""What is hidden with no set-up: credential stores, and a project's uncommitted secrets."""

import asyncio
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from codex_discussion_mcp.access.patterns import Walk, prompting_folders
from codex_discussion_mcp.base.ecosystems import PACKAGE_FOLDERS
from codex_discussion_mcp.base.errors import DiscussionError
from codex_discussion_mcp.base.paths import Stamp
from codex_discussion_mcp.base.secret_names import is_named_like_a_secret
from codex_discussion_mcp.base.system import SYSTEMS
from codex_discussion_mcp.git.attributes import encrypted_on_disk
from codex_discussion_mcp.git.command import DIFF_FLAGS, Git, literal
from codex_discussion_mcp.git.layout import git_folders, hook_index, root_of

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
_STORE_IN_A_PROJECT = re.compile(
    r"/\.(aws/credentials|kube/config|docker/config\.json|(cargo|gem)/credentials"
    r"|config/gh/hosts\.yml|(ssh|gnupg|azure)/)[^/]*$"
)
_ADDED_NAMES = ("--name-only", "--diff-filter=A", "-z")
CROWD = 50  # So many secrets in one folder hide the folder: each entry slows every command.
SIBLING_DEPTH = 3  # How far other worktrees are searched. People keep dozens.


_TOO_LARGE = "The project is too large to search for secret files, so only its top was searched."
_in_git: dict[Path, tuple[Stamp, list[Path]]] = {}  # By index. This is asked before every turn.


def _is_secret(entry: os.DirEntry[str]) -> bool:
    if "/." in entry.path and _STORE_IN_A_PROJECT.search(entry.path):
        return True
    return is_named_like_a_secret(entry.name)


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
            inside = Walk(path, max_depth=1)
            yield from (Path(e.path) for e in inside if e.is_symlink() and os.path.isfile(e.path))


async def project_secrets(
    root: Path, project: Path, max_depth: int | None = None
) -> tuple[list[Path], list[str]]:
    """A checkout's secret files, and warnings.

    Those are the files that a git filter encrypts, and the uncommitted ones with a secret's name.
    """
    # It skips folders by name only: a marker such as pyvenv.cfg can be put beside any secret.
    walk = Walk(root, PACKAGE_FOLDERS, max_depth, avoids=prompting_folders())
    found: set[Path] = set()
    attribute_files = [folder / "info/attributes" for folder in git_folders(root)[1:2]]

    def search() -> None:
        for entry in walk:
            if entry.name == ".gitattributes":
                attribute_files.append(Path(entry.path))
            elif _is_secret(entry) and os.path.isfile(entry.path):
                found.add(Path(os.path.realpath(entry.path)))

    await asyncio.to_thread(search)
    found -= await _committed(found)
    encrypted = await encrypted_on_disk(root, attribute_files)
    counts = Counter(path.parent for path in found if not project.is_relative_to(path.parent))
    warnings = [] if walk.is_whole else [_TOO_LARGE]
    skipped = [Path(f) for f in sorted(walk.avoids) if root in Path(f).parents and os.path.isdir(f)]
    if skipped:
        warnings.append(f"Not searched for secret files: {', '.join(f.name for f in skipped)}.")
    named = [path.parent if counts[path.parent] >= CROWD else path for path in found]
    return [*named, *encrypted], warnings


async def secrets_in_git(root: Path) -> list[Path]:
    """The new files in the index and in the stashes that are named like secrets."""
    folders = git_folders(root)
    if not folders:
        return []
    index = Path(hook_index(root).get("GIT_INDEX_FILE", folders[0] / "index"))
    stash_log = folders[1] / "logs/refs/stash"
    if index not in _in_git or not _in_git[index][0].holds():
        stamp = Stamp.of([index, stash_log, folders[0] / "logs/HEAD"])
        names = []
        with suppress(DiscussionError):
            names += await Git(root).paths("diff", *DIFF_FLAGS, "--cached", *_ADDED_NAMES)
            if stash_log.exists():
                names += await _added_in_stashes(Git(root))
        secrets = {root / name for name in names if is_named_like_a_secret(os.path.basename(name))}
        _in_git[index] = stamp, sorted(secrets)
    return _in_git[index][1]


async def _added_in_stashes(git: Git) -> list[str]:
    """A stash's first parent is its base. A third one, with no parent, has the untracked files."""
    comparisons = ""
    for line in (await git.text("log", "-g", "--format=%H %P", "refs/stash", "--")).splitlines():
        stash, base, *others = line.split()
        comparisons += f"{stash} {base}\n" + "".join(f"{each}\n" for each in others[1:])
    words = ["diff-tree", "--stdin", "-r", "--root", "--no-commit-id", *_ADDED_NAMES]
    return await git.paths(*words, stdin=comparisons.encode())


async def _committed(paths: set[Path]) -> set[Path]:
    by_repository = defaultdict(list)
    for path in paths:
        by_repository[root_of(path.parent)].append(path)
    committed: set[Path] = set()
    for root, files in by_repository.items():
        with suppress(DiscussionError):  # In doubt, it is a secret.
            if root:
                only = [literal(f.relative_to(root)) for f in files] if len(files) < CROWD else []
                words = ["ls-tree", "-r", "-z", "--name-only", "HEAD", "--", *only]
                committed |= {root / name for name in await Git(root).paths(*words)}
    return committed
