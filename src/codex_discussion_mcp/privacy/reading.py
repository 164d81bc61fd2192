"""The tools through which Codex reads where it runs no commands. No sandbox stands behind them."""

import asyncio
import io
import itertools
import os
import re
import stat
from abc import abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from pydantic import BaseModel, Field, ValidationError

from codex_discussion_mcp.git.command import DIFF_FLAGS, Git, failure_of, literal
from codex_discussion_mcp.masking.masker import Masker
from codex_discussion_mcp.privacy.read_access import ReadAccess
from codex_discussion_mcp.util import timing
from codex_discussion_mcp.util.errors import DiscussionError, invalid
from codex_discussion_mcp.util.paths import open_plainly
from codex_discussion_mcp.util.wire import (
    SNIFFED_BYTES,
    Json,
    encode,
    file_text,
    is_binary,
    one_line,
)

MAX_RESULT_BYTES = 36_000  # Codex cuts the middle out of a tool's output above 40,000.
MAX_LINE_CHARACTERS = 2000
MAX_SCAN_BYTES = 16 * 2**20
INDEX_REVISION = ":0"
_CUT = "[Cut here. Ask for less, or for the next part.]"


class HiddenError(DiscussionError):
    def __init__(self, path: str) -> None:
        super().__init__("INVALID_ARGUMENT", f"The user's policy keeps {path!r} from you.")
        self.path = path


def guarded(access: ReadAccess, typed: str) -> Path:
    """The real path, if the tools may look there."""
    path = access.project / os.path.expanduser(typed)
    real = Path(os.path.realpath(path))
    in_git = ".git" in str(real).casefold().split("/")  # A remote's address may hold a token.
    if in_git or not (access.is_near(real) and access.may_send(path)):
        raise HiddenError(typed)
    return real


def open_regular(real: Path) -> BinaryIO:
    """Opens a regular file. It neither waits on a pipe nor follows a link that has appeared."""
    if not stat.S_ISREG(real.lstat().st_mode):
        raise ValueError("it is not a regular file")
    return open(real, "rb", opener=open_plainly)


class ReadingTool(BaseModel, extra="forbid", defer_build=True):
    path: str = Field(".", description="Relative to the project.")

    @abstractmethod
    async def lines(self, access: ReadAccess, real: Path, masker: Masker) -> Iterable[str]: ...


class ReadFile(ReadingTool):
    """Read a text file of the project, with line numbers."""

    start_line: int = Field(1, ge=1, lt=2**31)
    end_line: int = Field(2**31, ge=1, le=2**31)
    revision: str = Field("", description="A commit to read it from. Default: the working tree.")

    async def lines(self, access: ReadAccess, real: Path, masker: Masker) -> Iterable[str]:
        if self.revision:
            if access.hides_version(str(real)):
                raise HiddenError(self.path)
            git = await Git.at(access.root)
            state = (
                INDEX_REVISION
                if self.revision == INDEX_REVISION
                else await git.required_commit(self.revision)
            )
            name = f"{state}:{real.relative_to(access.root)}"
            data = await _git(git, "cat-file", "blob", name)
        else:
            with open_regular(real) as file:
                data = await asyncio.to_thread(file.read, MAX_SCAN_BYTES)
        if is_binary(data[:SNIFFED_BYTES]):
            raise ValueError("it is a binary file")
        # Before it is cut, since a line of a private key may be known only by those before it.
        text = await asyncio.to_thread(lambda: masker.mask(file_text(data)))
        numbered = enumerate(io.StringIO(text, newline="\n"), 1)
        wanted = itertools.islice(numbered, self.start_line - 1, self.end_line)
        lines = (f"{number}: {line.rstrip()}" for number, line in wanted)
        return itertools.chain(lines, _if_cut(data))


class ListFiles(ReadingTool):
    """List one folder of the project. Folders end in a slash."""

    async def lines(self, access: ReadAccess, real: Path, masker: Masker) -> Iterable[str]:
        with os.scandir(real) as listing:
            entries = list(itertools.islice(listing, MAX_RESULT_BYTES))
        shown = (entry for entry in entries if not access.hides_name(entry.path))
        return sorted(entry.name + "/" * entry.is_dir(follow_symlinks=False) for entry in shown)


class SearchFiles(ReadingTool):
    """Search the project's text files, but for those that git ignores. Gives path:line:text."""

    pattern: str = Field(description="An extended regular expression.", max_length=1000)
    ignore_case: bool = False

    async def lines(self, access: ReadAccess, real: Path, masker: Masker) -> Iterable[str]:
        folder, only = (real, []) if real.is_dir() else (real.parent, [literal(real.name)])
        found = await _git(
            Git(folder),
            *("grep", "--no-index", "--exclude-standard", "--no-textconv", "--no-color"),
            *("--no-full-name", "--no-column", "-EInz", *["-i"] * self.ignore_case),
            *("-e", self.pattern, "--", *only),
        )
        # A name may hold a line break, so the fields are told apart by their NULs.
        hits = re.finditer(r"([^\0]+)\0(\d+)\0([^\n]*)\n", os.fsdecode(found))
        shown = (hit for hit in hits if not access.hides_name(str(folder / hit[1])))
        lines = (f"{os.path.relpath(folder / h[1], access.project)}:{h[2]}:{h[3]}" for h in shown)
        return itertools.chain(lines, _if_cut(found))


class GitDiff(ReadingTool):
    """Show changes to tracked files. By default, from HEAD to the working tree."""

    base: str = Field("HEAD", description="The commit to compare with.")
    head: str = Field("", description="A commit to compare, in place of the working tree.")
    staged: bool = Field(False, description="Compare the index, in place of the working tree.")

    async def lines(self, access: ReadAccess, real: Path, masker: Masker) -> Iterable[str]:
        git = await Git.at(access.root)
        empty = await git.empty_tree()
        sides = [
            n if n == empty else await git.required_commit(n) for n in (self.base, self.head) if n
        ]
        diff = ["diff", *DIFF_FLAGS, *["--cached"] * self.staged, *sides]
        within = ["--", literal(real.relative_to(access.root))]
        names = await git.paths(*diff, "--name-only", "-z", *within)
        hidden = [name for name in names if access.hides_file(name)]
        text = await _git(git, *diff, *within, *(literal(name, ",exclude") for name in hidden))
        notes = [f"[{len(hidden)} hidden files are left out.]"] if hidden else []
        return [*notes, *text.decode(errors="replace").split("\n")]


class GitLog(ReadingTool):
    """Show the latest commits that touched a path, with their messages."""

    revision: str = "HEAD"
    count: int = Field(20, ge=1, le=200)

    async def lines(self, access: ReadAccess, real: Path, masker: Masker) -> Iterable[str]:
        git = await Git.at(access.root)
        text = await _git(
            git,
            *("log", "--no-patch", "--format=%H %as %an%n%w(0,4,4)%B", f"--max-count={self.count}"),
            *(
                await git.required_commit(self.revision),
                "--",
                literal(real.relative_to(access.root)),
            ),
        )
        return text.decode(errors="replace").split("\n")


# Codex stores these with a thread, and offers the model that version for as long as it lasts.
TOOLS: dict[str, type[ReadingTool]] = {
    "read_file": ReadFile,
    "list_files": ListFiles,
    "search_files": SearchFiles,
    "git_diff": GitDiff,
    "git_log": GitLog,
}


def specifications() -> list[Json]:
    return [
        {"type": "function", "name": name, "description": tool.__doc__}
        | {"inputSchema": tool.model_json_schema()}
        for name, tool in TOOLS.items()
    ]


async def use_tool(access: ReadAccess, masker: Masker, name: str, arguments: Json) -> str:
    try:
        given = {key: value for key, value in arguments.items() if value is not None}
        tool = TOOLS[name].model_validate(given)
        return _bounded(await tool.lines(access, guarded(access, tool.path), masker))
    except ValidationError as error:
        faults = (f"{fault['loc']}: {fault['msg']}" for fault in error.errors())
        raise invalid(one_line("; ".join(faults), 500)) from None
    except (OSError, ValueError, KeyError) as error:
        raise invalid(f"{name} failed: {one_line(str(error), 500)}") from None


async def _git(git: Git, *words: str) -> bytes:
    done = await git.run(*words, seconds=timing.READING_TOOL, max_bytes=MAX_SCAN_BYTES)
    found_nothing = words[0] == "grep" and done.status == 1
    if done.status != 0 and len(done.output) < MAX_SCAN_BYTES and not found_nothing:
        raise failure_of(words[0], done)
    return done.output


def _if_cut(data: bytes) -> list[str]:
    return ["[Only the first 16 MiB were looked at.]"] * (len(data) == MAX_SCAN_BYTES)


def _bounded(lines: Iterable[str]) -> str:
    kept, room = [], MAX_RESULT_BYTES
    for line in lines:
        if len(line) > MAX_LINE_CHARACTERS:
            line = line[:MAX_LINE_CHARACTERS] + "[…]"
        room -= len(encode(line))  # As JSON, in which the model's script may print it.
        if room < 0:
            kept.append(_CUT)
            break
        kept.append(line)
    return "\n".join(kept) or "[Nothing.]"
