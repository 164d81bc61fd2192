"""What lies in a project beside its source, and whether a copy of it would be too large."""

import asyncio
import os
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from codex_discussion_mcp.access.read_access import ReadAccess
from codex_discussion_mcp.errors import invalid
from codex_discussion_mcp.git.command import Git
from codex_discussion_mcp.git.state import State, is_within

MAX_BYTES = 2 * 2**30
MAX_FILES = 200_000
MAX_COPIED_BYTES = 2**20  # A larger ignored file is linked.
_BUILT = re.compile(
    r"_?build|dist|out|lib|esm|cjs|obj|bin|target|cmake-build-.*|coverage|htmlcov|__pycache__"
    r"|\.(.*cache|next|nuxt|svelte-kit|turbo|tox|nox|hypothesis|gradle|build|coverage)"
    r"|.*\.(py[co]|o|obj|a|class|tsbuildinfo)"
)


@dataclass
class Ignored:
    """The files and folders that git ignores, by path from the root. None is hidden."""

    small_files: list[str] = field(default_factory=list)  # Such as a generated _version.py.
    dependencies: list[str] = field(default_factory=list)
    build_output: list[str] = field(default_factory=list)


async def find_ignored(git: Git, disk: State, access: ReadAccess) -> Ignored:
    words = ["ls-files", "-z", "--others", "--exclude-standard", "--ignored", "--directory"]
    names = set(await git.paths(*words)) | disk.dependency_folders
    for folder in disk.submodules.keys() - disk.unlisted:
        names |= {f"{folder}/{name}" for name in await Git(git.root / folder).paths(*words)}
    return await asyncio.to_thread(_sorted_out, {name.rstrip("/") for name in names}, access)


def _sorted_out(names: set[str], access: ReadAccess) -> Ignored:
    ignored = Ignored()
    for name in sorted(names):
        path = access.root / name
        if is_within(name, names) or access.hides_name(str(path)):
            continue
        is_built = _BUILT.fullmatch(path.name) or os.path.isfile(path / "CACHEDIR.TAG")
        if is_built and not os.path.isfile(path / "pyvenv.cfg"):
            ignored.build_output.append(name)
        elif os.path.isfile(path) and path.stat().st_size <= MAX_COPIED_BYTES:
            ignored.small_files.append(name)
        else:
            ignored.dependencies.append(name)
    return ignored


def require_small(sizes: Mapping[str, int]) -> None:
    too_many = len(sizes) > MAX_FILES
    if too_many or sum(sizes.values()) > MAX_BYTES:
        weights: Counter[str] = Counter()
        for name, size in sizes.items():
            weights["/".join(name.split("/")[:-1][:2]) or name] += 1 if too_many else size
        largest = ", ".join(
            f"{name} ({weight:,} files)" if too_many else f"{name} ({weight // 2**20:,} MiB)"
            for name, weight in weights.most_common(3)
        )
        raise invalid(
            f"A copy may have 2 GiB and {MAX_FILES:,} files, and this one would be larger. The "
            f"largest parts are {largest}. Have git ignore them, or hide them with --deny-read."
        )
