"""What a repository holds beside its files: settings, refs, stashes and staged changes.

Every turn needs this, so it is read through git once, and kept until the git folder changes.
Reading through git makes it the same for every format of refs and objects.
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
    """One file's entries before and after, each as its mode and object id."""

    name: str
    old: str | None
    new: str | None


@dataclass(frozen=True)
class Stash:
    commit: str
    parents: list[str]  # Its base, the index, and perhaps the untracked files.
    time: str
    message: str


@dataclass(frozen=True, eq=False)
class Repository:
    git: Git
    config: list[tuple[str, str]]
    refs: dict[str, str]  # By name, the id of each. HEAD and its like are among them.
    symbolic_refs: dict[str, str]
    reflog_commits: list[str]
    stashes: list[Stash]  # The newest is first.
    base: str  # The commit of HEAD, or the empty tree.
    staged: list[Change]
    index_file: Path
    excludes: bytes  # What the user ignores, beyond the .gitignore files.

    @property
    def object_format(self) -> str:
        return "sha1" if len(self.base) == 40 else "sha256"


_kept: Recent[Path, tuple[Stamp, Repository]] = Recent()


async def read_repository(root: Path) -> Repository:
    """Raises if git cannot read it."""
    known = _kept.get(root)
    if not (known and known[0].holds()):
        known = await _read(root)
        _kept.put(root, known)
    return known[1]


async def _read(root: Path) -> tuple[Stamp, Repository]:
    own, common = git_folders(root)[:2]
    index_file = Path(hook_index(root).get("GIT_INDEX_FILE", own / "index"))
    stamp = Stamp.of([index_file, *_places_that_change(own, common)])

    (config, config_files), special = await together(_config(root), _special_refs(Git(root)))
    git = Git.with_config(root, [key for key, _ in config], {})
    exclude_files = [_excludes_file(root, config), common / "info/exclude"]
    stamp |= Stamp.of([*config_files, *exclude_files])
    base = special.get("HEAD") or await git.empty_tree()

    # A broken ref makes `--all` fail, so the refs' own commits come from `_refs`.
    # With `--stdin`, git does not fail where the reflog is empty.
    list_reflog = git.text("rev-list", "--no-walk", "--ignore-missing", "--reflog", "--stdin")
    (refs, symbolic), reflog = await together(_refs(git), list_reflog)
    staged = await changes(git, "diff-index", "--cached", base)
    return stamp, Repository(
        git=git,
        config=config,
        refs=refs | special,
        symbolic_refs=symbolic,
        reflog_commits=reflog.split(),
        stashes=await read_stashes(git),
        base=base,
        staged=staged,
        index_file=index_file,
        excludes=b"".join(f.read_bytes() + b"\n" for f in exclude_files if os.path.isfile(f)),
    )


def _places_that_change(own: Path, common: Path) -> Iterator[Path]:
    """Git replaces a file by renaming another, and that changes the time of its folder."""
    yield from (own, own / "FETCH_HEAD", own / "reftable", own / "logs/HEAD")
    yield from (common, common / "reftable", common / "logs/refs/stash", common / "objects/pack")
    for folder, _, _ in os.walk(common / "refs"):
        yield Path(folder)


async def _config(root: Path) -> tuple[list[tuple[str, str]], set[Path]]:
    """Each setting, and the files that they come from."""
    fields = await Git(root).paths("config", "--list", "--show-origin", "-z")
    settings, files = [], set()
    for origin, entry in zip(fields[::2], fields[1::2], strict=True):
        if origin.startswith("file:"):
            key, has_value, value = entry.partition("\n")
            settings.append((key, value if has_value else "true"))
            files.add(root / origin.removeprefix("file:"))
        elif entry.startswith("filter."):  # It must be switched off, wherever it comes from.
            settings.append((entry.partition("\n")[0], ""))
    return settings, files


def _excludes_file(root: Path, config: list[tuple[str, str]]) -> Path:
    default = f"{os.environ.get('XDG_CONFIG_HOME') or '~/.config'}/git/ignore"
    return root / os.path.expanduser(dict(config).get("core.excludesfile", default))


async def _special_refs(git: Git) -> dict[str, str]:
    asked = "".join(f"{name}\n" for name in _SPECIAL_REFS).encode()
    answers = await git.text("cat-file", "--batch-check=%(objectname)", stdin=asked)
    pairs = zip(_SPECIAL_REFS, answers.split("\n"), strict=True)
    return {name: answer for name, answer in pairs if answer.isalnum()}


async def _refs(git: Git) -> tuple[dict[str, str], dict[str, str]]:
    listed, head = await together(
        git.text("for-each-ref", "--format=%(objectname) %(refname) %(symref)"),
        git.run("symbolic-ref", "--quiet", "HEAD"),
    )
    refs, symbolic = {}, {}
    for line in filter(None, listed.split("\n")):
        commit, name, *target = line.rstrip(" ").split(" ")
        refs[name] = commit
        if target:
            symbolic[name] = target[0]
    if head.status == 0:
        symbolic["HEAD"] = os.fsdecode(head.output).removesuffix("\n")
    return refs, symbolic


async def read_stashes(git: Git) -> list[Stash]:
    common = common_folder(git.root)
    if not ((common / "logs/refs/stash").exists() or (common / "reftable").exists()):
        return []
    words = ["log", "-g", "-z", "--format=%H%n%P%n%ct%n%gs", "refs/stash", "--"]
    done = await git.run(*words)  # With no stash, git fails and prints nothing.
    stashes = []
    for entry in filter(None, os.fsdecode(done.output).split("\0")):
        commit, parents, time, message = entry.split("\n", 3)
        stashes.append(Stash(commit, parents.split(), time, message))
    return stashes


async def changes(git: Git, command: str, *words: str, stdin: bytes = b"") -> list[Change]:
    """Runs one of git's plain comparisons, such as diff-index, which reads no file's content."""
    flags = ["--raw", "-z", "--no-renames", "--no-abbrev", "--ignore-submodules=all"]
    fields = await git.paths(command, *flags, *words, stdin=stdin)

    def entry(mode: str, object_id: str) -> str | None:
        return f"{mode} {object_id}" if mode.strip("0") else None

    found = []
    for facts, name in zip(fields[::2], fields[1::2], strict=True):
        old_mode, new_mode, old_id, new_id, _ = facts.removeprefix(":").split()
        found.append(Change(name, entry(old_mode, old_id), entry(new_mode, new_id)))
    return found
