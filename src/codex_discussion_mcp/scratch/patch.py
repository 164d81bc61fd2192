"""What Codex changed in its copy. That is hostile: no git runs in it, no link is followed."""

import os
import re
import stat
import threading
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from codex_discussion_mcp.access.reading import open_regular
from codex_discussion_mcp.access.walk import Walk, is_generated
from codex_discussion_mcp.git.command import DIFF_FLAGS, Git, failure_of
from codex_discussion_mcp.scratch.copies import Copy, CopyFactory
from codex_discussion_mcp.scratch.disk import is_real
from codex_discussion_mcp.scratch.space import in_thread
from codex_discussion_mcp.scratch.writer import create

MAX_PATCH_BYTES = 16 * 2**20
_LEFTOVER = re.compile(
    r"(^|/)(\.git|\.\w*cache|\.hypothesis|\.coverage|htmlcov|[^/]*\.egg-info)(/|$)"
    r"|^(build|dist|target|coverage)/|\.(py[co]|o|class|orig|rej|tsbuildinfo)$"
)


@dataclass(frozen=True)
class Patch:
    text: str
    left_out: list[str]  # For their size.


async def patch_of(copies: CopyFactory, copy: Copy) -> Patch:
    if copy.root.is_symlink():
        return Patch("", ["the whole copy, which has become a link"])
    changed = await in_thread(partial(_changed, copies, copy.root))
    names = sorted(changed.keys() - await _ignored(copies, list(changed)))
    sides, left_out, room = copies.folder / "patch", [], MAX_PATCH_BYTES
    for side in "ab":
        (sides / side).mkdir(parents=True)
    for name in names:
        old, new = copies.snapshot.files.get(name), changed[name]
        if (size := max(old.size if old else 0, new.st_size if new else 0)) > room:
            left_out.append(name)
            continue
        room -= size
        if old:
            _write(sides / "a" / name, old.mode, copies.snapshot.content(name, copy.root))
        if new:
            _write(sides / "b" / name, new.st_mode, _content(copy.root / name, new))
    return Patch(await _diff(sides, copies.git, copies.folder / "git"), left_out)


def _changed(
    copies: CopyFactory, root: Path, stop: threading.Event
) -> dict[str, os.stat_result | None]:
    """None for a file that is gone."""
    before, changed = copies.snapshot.files, dict[str, os.stat_result | None]()
    folders = copies.snapshot.folders
    start, seen = len(str(root)) + 1, set()

    def is_new_output(entries: list[os.DirEntry[str]]) -> bool:
        folder = os.path.dirname(entries[0].path)[start:]
        return stop.is_set() or (folder not in folders and is_generated(entries))

    for entry in Walk(root, is_new_output, max_entries=None):
        name, status = entry.path[start:], entry.stat(follow_symlinks=False)
        if not (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
            continue
        seen.add(name)
        if (
            not (old := before.get(name))
            or _kind(old.mode) != _kind(status.st_mode)
            or (stat.S_ISREG(old.mode) and old.size != status.st_size)
            or _content(Path(entry.path), status) != copies.snapshot.content(name, root)
        ):
            changed[name] = status
    return changed | dict.fromkeys(before.keys() - seen)


async def _ignored(copies: CopyFactory, names: list[str]) -> set[str]:
    """By the project's own rules, and ours for what tools leave behind."""
    tracked = {entry.split("\t", 1)[1] for entry in copies.inventory.index}
    untracked = [name for name in names if name not in tracked]
    folders = set(map(os.path.dirname, tracked))  # A project may keep sources in its build/.
    borrowed = tuple(f"{name}/" for name in copies.inventory.borrowed)
    ours = {
        name
        for name in untracked
        if f"{name}/".startswith(borrowed)
        or (_LEFTOVER.search(name) and os.path.dirname(name) not in folders)
        or _LEFTOVER.search(os.path.basename(name))
        or copies.access.hides_name(f"{copies.access.root}/{name}")
    }
    # Git refuses a path that leads through a link in the original.
    asked = [n for n in untracked if n not in ours and is_real((copies.access.root / n).parent)]
    stdin = os.fsencode("".join(f"./{name}\0" for name in asked))
    done = await copies.git.run("check-ignore", "--no-index", "-z", "--stdin", stdin=stdin)
    if done.status not in (0, 1):
        raise failure_of("check-ignore", done)
    return ours | {name[2:] for name in os.fsdecode(done.output).split("\0")}


async def _diff(sides: Path, git: Git, git_folder: Path) -> str:
    (attributes := sides / "attributes").touch()
    settings = ["-c", "core.autocrlf=false", "-c", f"core.attributesFile={attributes}"]
    words = ["diff", *DIFF_FLAGS, "--no-index", "--binary", "--no-prefix", "-U3", "a", "b"]

    async def diff() -> bytes:
        done = await Git(sides, git.filters, git_folder).run(
            "-c", "core.quotePath=true", *settings, *words
        )
        if done.status not in (0, 1):
            raise failure_of("diff", done)
        return done.output

    try:
        return (await diff()).decode()
    except UnicodeError:  # Such bytes cannot travel as text.
        attributes.write_text("* -diff")
        return (await diff()).decode()


def _kind(mode: int) -> tuple[bool, bool]:
    return stat.S_ISLNK(mode), stat.S_ISREG(mode) and bool(mode & stat.S_IXUSR)


def _content(path: Path, status: os.stat_result) -> bytes:
    if stat.S_ISLNK(status.st_mode):
        return os.readlink(os.fsencode(path))
    with open_regular(path) as file:
        return file.read()


def _write(path: Path, mode: int, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    create(bytes(path), mode, content)
