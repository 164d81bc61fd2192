"""What a copy is to hold: the files of one state, and the ignored ones that tests may need."""

import asyncio
import os
import re
import stat
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple

from codex_discussion_mcp.access.read_access import ReadAccess, outermost
from codex_discussion_mcp.conditions import together
from codex_discussion_mcp.errors import invalid
from codex_discussion_mcp.git.command import SUBMODULE_MODE, Git, git_failed
from codex_discussion_mcp.git.layout import root_of
from codex_discussion_mcp.git.state import INDEX, WORKING_TREE
from codex_discussion_mcp.scratch.disk import is_real, opened

MAX_BYTES = 2 * 2**30
MAX_FILES = 200_000
MAX_IGNORED_BYTES = 2**20  # A larger ignored file is linked.
# Whether or not the project ignores them.
ALWAYS_IGNORED = ("node_modules/", ".venv/", "venv/", "__pycache__/", ".*_cache/", "/target/")
# Left out, because a test that used them would run the original's code.
_BUILT = re.compile(
    r"_?build|dist|out|lib|esm|cjs|obj|bin|target|cmake-build-.*|coverage|htmlcov|__pycache__"
    r"|\.(.*cache|next|nuxt|svelte-kit|turbo|tox|nox|hypothesis|gradle|build|coverage)"
    r"|.*\.(py[co]|o|obj|a|class|tsbuildinfo)"
)


class Source(NamedTuple):
    mode: int
    size: int
    blob: str | None = None  # None for a file of the working tree.


@dataclass
class Inventory:
    """By path from the repository's root."""

    files: dict[str, Source] = field(default_factory=dict)
    borrowed: list[str] = field(default_factory=list)  # Ignored, and used where they lie.
    left_out: list[str] = field(default_factory=list)  # Build output.
    index: list[str] = field(default_factory=list)  # As `git update-index` takes it.
    hidden: list[str] = field(default_factory=list)  # Of the index.

    @property
    def size(self) -> int:
        return sum(source.size for source in self.files.values())


def is_built(name: str) -> bool:
    return bool(_BUILT.fullmatch(os.path.basename(name)))


async def take_inventory(git: Git, state: str, access: ReadAccess) -> Inventory:
    inventory = Inventory()
    await _add(inventory, git, "", state, access)
    _require_small(inventory.files.keys(), {n: s.size for n, s in inventory.files.items()})
    return inventory


async def _add(inventory: Inventory, git: Git, prefix: str, state: str, access: ReadAccess) -> None:
    others = ["ls-files", "-z", "--others", "--exclude-standard"]
    others += [f"--exclude={pattern}" for pattern in ALWAYS_IGNORED]
    tree = ["ls-files", "--stage"] if state in (WORKING_TREE, INDEX) else ["ls-tree", "-r", state]
    entries, untracked, ignored = await together(
        git.paths(tree[0], "-z", *tree[1:]),
        git.paths(*others),
        git.paths(*others, "--ignored", "--directory"),
    )
    tracked = {name: facts.split() for facts, name in (e.split("\t", 1) for e in entries)}
    nested = [name for name, facts in tracked.items() if facts[0] == SUBMODULE_MODE]
    names = [name for name, facts in tracked.items() if facts[0] != SUBMODULE_MODE]
    if state == WORKING_TREE:
        nested += [name.removesuffix("/") for name in untracked if name.endswith("/")]
        names += [name for name in untracked if not name.endswith("/")]
    root = str(git.root)
    hidden = {name for name in names if access.hides_name(f"{root}/{name}")}
    # In git's order, because a disk reads and writes a folder's files much faster together.
    shown = [name for name in names if name not in hidden]
    if not prefix:
        inventory.index, inventory.hidden = entries, list(hidden & tracked.keys())
    _require_small(shown, {})  # At once, before a look at each.
    if state == WORKING_TREE:
        found = await asyncio.to_thread(_on_disk, git.root, shown)
    else:
        found = await _in_git(git, {name: tracked[name] for name in shown}, state)
    inventory.files |= {prefix + name: source for name, source in found.items()}
    for path in sorted(outermost({git.root / name for name in ignored})):
        if not access.hides_name(str(path)):
            _add_ignored(inventory, path, str(path.relative_to(access.root)), access.root)
    for name in nested:  # A submodule comes as it is checked out.
        folder = git.root / name
        if root_of(folder.resolve()) == folder and not access.hides_name(str(folder)):
            await _add(inventory, await Git.at(folder), f"{prefix}{name}/", WORKING_TREE, access)


def _add_ignored(inventory: Inventory, path: Path, name: str, root: Path) -> None:
    is_venv = os.path.isfile(path / "pyvenv.cfg")
    if not is_venv and (is_built(name) or os.path.isfile(path / "CACHEDIR.TAG")):
        inventory.left_out.append(name)
    elif path.is_file() and path.stat().st_size <= MAX_IGNORED_BYTES:
        for key, source in _on_disk(root, [name]).items():  # Such as a generated _version.py.
            inventory.files.setdefault(key, source)
    else:
        inventory.borrowed.append(name)


def _on_disk(root: Path, names: list[str]) -> dict[str, Source]:
    # A tracked folder may have become a link to anywhere.
    is_inside = cache(lambda folder: is_real(root / folder))
    found = {}
    with opened(root) as inside:
        for name in names:
            try:
                status = os.lstat(name, dir_fd=inside)
            except (FileNotFoundError, NotADirectoryError):
                continue
            mode = status.st_mode
            if (stat.S_ISREG(mode) or stat.S_ISLNK(mode)) and is_inside(name.rpartition("/")[0]):
                found[name] = Source(mode, status.st_size)
    return found


async def _in_git(git: Git, entries: dict[str, list[str]], state: str) -> dict[str, Source]:
    blobs = {name: facts[1 if state == INDEX else 2] for name, facts in entries.items()}
    asked = "".join(f"{blob}\n" for blob in blobs.values()).encode()
    sizes = (await git.output("cat-file", "--batch-check=%(objectsize)", stdin=asked)).split()
    if b"missing" in sizes:
        raise git_failed("This clone lacks files of that state. Check it out once, to fetch them.")
    # A crafted tree can name "../x" or ".git/config", which a checkout would refuse too.
    return {
        name: Source(int(entries[name][0], 8), int(size), blob)
        for (name, blob), size in zip(blobs.items(), sizes, strict=True)
        if {"..", ".git", ""}.isdisjoint(name.casefold().split("/"))
    }


def _require_small(names: Collection[str], sizes: dict[str, int]) -> None:
    too_many = len(names) > MAX_FILES
    if too_many or sum(sizes.values()) > MAX_BYTES:
        weights: Counter[str] = Counter()
        for name in names:
            weights["/".join(name.split("/")[:-1][:2]) or name] += 1 if too_many else sizes[name]
        largest = ", ".join(
            f"{name} ({weight:,} files)" if too_many else f"{name} ({weight // 2**20:,} MiB)"
            for name, weight in weights.most_common(3)
        )
        raise invalid(
            f"A copy may have 2 GiB and {MAX_FILES:,} files, and this one would be larger. The "
            f"largest parts are {largest}. Have git ignore them, or hide them with --deny-read."
        )
