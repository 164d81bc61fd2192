"""Reads what a repository holds besides its files: settings, refs, stashes and staged changes.

Every message to Codex needs these facts, so they are cached until the git folder changes. They are
read by running git, so that every storage format of refs and objects works.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from codex_discussion_mcp.git.command import Git
from codex_discussion_mcp.git.layout import common_folder, git_folders, hook_index
from codex_discussion_mcp.util.conditions import together
from codex_discussion_mcp.util.paths import Stamp
from codex_discussion_mcp.util.recent import Recent

_SPECIAL_REFS = (
    *("HEAD", "FETCH_HEAD", "ORIG_HEAD", "MERGE_HEAD"),
    *("REBASE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD"),
)


@dataclass(frozen=True)
class Change:
    """One changed file. Each side is "<mode> <object id>", or None if the file is absent there."""

    name: str
    old: str | None
    new: str | None


@dataclass(frozen=True)
class Stash:
    commit: str
    # The commit that was checked out, the stashed index, and any stashed untracked files.
    parents: list[str]
    time: str
    message: str


@dataclass(frozen=True, eq=False)
class Repository:
    """The settings, refs, stashes and staged changes of one checkout, as read at one moment."""

    git: Git
    config: list[tuple[str, str]]
    refs: dict[str, str]  # Each ref's object id by its name, including HEAD, MERGE_HEAD and so on.
    symbolic_refs: dict[str, str]  # The name of each symbolic ref's target.
    reflog_commits: list[str]
    stashes: list[Stash]  # The newest is first.
    base: str  # The commit of HEAD, or the empty tree.
    staged: list[Change]
    index_file: Path
    excludes: bytes  # The ignore patterns from core.excludesFile and info/exclude.

    @property
    def object_format(self) -> str:
        return "sha1" if len(self.base) == 40 else "sha256"


_cache: Recent[Path, tuple[Stamp, Repository]] = Recent()


async def read_repository(root: Path) -> Repository:
    """Return the repository at `root`, cached if unchanged. Raise DiscussionError if git fails."""
    cached = _cache.get(root)
    if cached:
        stamp, repository = cached
        if stamp.is_unchanged():
            return repository
    stamp, repository = await _read(root)
    _cache.put(root, (stamp, repository))
    return repository


async def _read(root: Path) -> tuple[Stamp, Repository]:
    """Read the repository. Also return a stamp that tells when the result is out of date."""
    own, common = git_folders(root)[:2]
    index_file = Path(hook_index(root).get("GIT_INDEX_FILE", own / "index"))
    stamp = Stamp.of([index_file, *_places_that_change(own, common)])

    (config, config_files), special = await together(_config(root), _special_refs(Git(root)))
    git = Git.with_config(root, [key for key, _ in config], {})
    exclude_files = [_excludes_file(root, config), common / "info/exclude"]
    stamp |= Stamp.of([*config_files, *exclude_files])
    base = special.get("HEAD") or await git.empty_tree()

    # One broken ref would make `rev-list --all` fail, so the refs' commits come from `_refs`.
    # `--stdin` keeps git from failing when the reflog is empty.
    list_reflog = git.text("rev-list", "--no-walk", "--ignore-missing", "--reflog", "--stdin")
    (refs, symbolic), reflog = await together(_refs(git), list_reflog)
    staged = await changes(git, "diff-index", "--cached", base)
    stashes = await read_stashes(git)
    excludes = b""
    for file in exclude_files:
        if os.path.isfile(file):
            excludes += file.read_bytes() + b"\n"
    return stamp, Repository(
        git=git,
        config=config,
        refs=refs | special,
        symbolic_refs=symbolic,
        reflog_commits=reflog.split(),
        stashes=stashes,
        base=base,
        staged=staged,
        index_file=index_file,
        excludes=excludes,
    )


def _places_that_change(own: Path, common: Path) -> Iterator[Path]:
    """Yield the paths whose modification times show that the repository has changed.

    Folders cover most cases, because git updates a file by renaming a new one into its folder.
    """
    yield from (own, own / "FETCH_HEAD", own / "reftable", own / "logs/HEAD")
    yield from (common, common / "reftable", common / "logs/refs/stash", common / "objects/pack")
    for folder, _, _ in os.walk(common / "refs"):
        yield Path(folder)


async def _config(root: Path) -> tuple[list[tuple[str, str]], set[Path]]:
    """Return each setting as a key and a value, and the config files that they come from."""
    fields = await Git(root).paths("config", "--list", "--show-origin", "-z")
    settings = []
    files = set()
    for origin, entry in zip(fields[::2], fields[1::2], strict=True):
        if origin.startswith("file:"):
            key, has_value, value = entry.partition("\n")
            if not has_value:
                value = "true"  # Git reads a key with no value as true.
            settings.append((key, value))
            files.add(root / origin.removeprefix("file:"))
        elif entry.startswith("filter."):  # A filter must be switched off, whatever its origin.
            settings.append((entry.partition("\n")[0], ""))
    return settings, files


def _excludes_file(root: Path, config: list[tuple[str, str]]) -> Path:
    """Return the path of the user's global ignore file."""
    default = f"{os.environ.get('XDG_CONFIG_HOME') or '~/.config'}/git/ignore"
    return root / os.path.expanduser(dict(config).get("core.excludesfile", default))


async def _special_refs(git: Git) -> dict[str, str]:
    """Return the object id of each of _SPECIAL_REFS that exists."""
    asked = "".join(f"{name}\n" for name in _SPECIAL_REFS).encode()
    answers = await git.text("cat-file", "--batch-check=%(objectname)", stdin=asked)
    pairs = zip(_SPECIAL_REFS, answers.split("\n"), strict=True)
    return {name: answer for name, answer in pairs if answer.isalnum()}


async def _refs(git: Git) -> tuple[dict[str, str], dict[str, str]]:
    """Return the object id of each ref under refs/, and the target of each symbolic ref."""
    fields = "%(if)%(HEAD)%(then)HEAD%(else)-%(end) %(objectname) %(refname) %(symref)"
    listed = await git.text("for-each-ref", f"--format={fields}")
    refs = {}
    symbolic = {}
    for line in listed.split("\n"):
        if not line:
            continue
        mark, commit, name, *target = line.rstrip(" ").split(" ")
        refs[name] = commit
        if target:
            symbolic[name] = target[0]
        if mark == "HEAD":
            symbolic["HEAD"] = name
    if "HEAD" not in symbolic:  # HEAD is detached, or its branch has no commit yet.
        head = await git.run("symbolic-ref", "--quiet", "HEAD")
        if head.status == 0:
            symbolic["HEAD"] = os.fsdecode(head.output).removesuffix("\n")
    return refs, symbolic


async def read_stashes(git: Git) -> list[Stash]:
    """Return the repository's stashes, the newest first."""
    common = common_folder(git.root)
    if not ((common / "logs/refs/stash").exists() or (common / "reftable").exists()):
        return []
    words = ["log", "-g", "-z", "--format=%H%n%P%n%ct%n%gs", "refs/stash", "--"]
    done = await git.run(*words)  # With no stash, git fails and prints nothing.
    stashes = []
    for entry in os.fsdecode(done.output).split("\0"):
        if not entry:
            continue
        commit, parents, time, message = entry.split("\n", 3)
        stashes.append(Stash(commit, parents.split(), time, message))
    return stashes


async def changes(git: Git, command: str, *words: str, stdin: bytes = b"") -> list[Change]:
    """Return the changes that `command`, such as diff-index, lists. No file's content is read."""
    flags = ["--raw", "-z", "--no-renames", "--no-abbrev", "--ignore-submodules=all"]
    fields = await git.paths(command, *flags, *words, stdin=stdin)

    def entry(mode: str, object_id: str) -> str | None:
        if not mode.strip("0"):  # The mode 000000 means that this side has no such file.
            return None
        return f"{mode} {object_id}"

    changed = []
    for header, name in zip(fields[::2], fields[1::2], strict=True):
        old_mode, new_mode, old_id, new_id, _ = header.removeprefix(":").split()
        changed.append(Change(name, entry(old_mode, old_id), entry(new_mode, new_id)))
    return changed
