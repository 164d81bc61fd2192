"""The tools with which the model reads the project when Codex cannot or may not run commands.

The tools run in this process, outside any sandbox, so they have to enforce the policy themselves.
Each tool is a pydantic model of its arguments, whose docstring and schema are sent to the model.
"""

import asyncio
import io
import itertools
import os
import re
import stat
from abc import abstractmethod
from collections.abc import Iterable, Iterator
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
MAX_SCAN_BYTES = 16 * 2**20  # How much of a file, or of git's output, a tool looks at.
INDEX_REVISION = ":0"  # Stands for the staged version of a file, as in `git show :0:path`.
_CUT_NOTICE = "[Cut here. Ask for less, or for the next part.]"


class HiddenError(DiscussionError):
    """The model has asked for a path that the policy does not let it read."""

    def __init__(self, path: str) -> None:
        super().__init__("INVALID_ARGUMENT", f"The user's policy keeps {path!r} from you.")
        self.path = path


def _resolve_readable(access: ReadAccess, requested: str) -> Path:
    """Return the real path for one that the model asked for. Raise HiddenError if not allowed."""
    path = access.project / os.path.expanduser(requested)
    real = Path(os.path.realpath(path))
    # Nothing in `.git` is readable, since a remote's URL in its config may hold a token.
    if ".git" in str(real).casefold().split("/"):
        raise HiddenError(requested)
    if not (access.is_near(real) and access.may_send(path)):
        raise HiddenError(requested)
    return real


def open_regular(real: Path) -> BinaryIO:
    """Open a regular file for reading. Raise ValueError for any other kind of file.

    Even if the file is replaced after the check, this neither blocks on a pipe nor follows a
    symlink.
    """
    if not stat.S_ISREG(real.lstat().st_mode):
        raise ValueError("it is not a regular file")
    return open(real, "rb", opener=open_plainly)


class ReadingTool(BaseModel, extra="forbid", defer_build=True):
    path: str = Field(".", description="Relative to the project.")

    @abstractmethod
    async def lines(self, access: ReadAccess, real: Path, masker: Masker) -> Iterable[str]:
        """Run the tool, and return its output. `real` is `self.path`, resolved and checked."""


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
            if self.revision == INDEX_REVISION:
                revision = INDEX_REVISION
            else:
                revision = await git.required_commit(self.revision)
            name = f"{revision}:{real.relative_to(access.root)}"
            data = await _run_git(git, "cat-file", "blob", name)
        else:
            with open_regular(real) as file:
                data = await asyncio.to_thread(file.read, MAX_SCAN_BYTES)
        if is_binary(data[:SNIFFED_BYTES]):
            raise ValueError("it is a binary file")
        # Mask the whole text before picking lines from it. A line of a private key may be
        # recognisable only by the lines before it.
        text = await asyncio.to_thread(lambda: masker.mask(file_text(data)))
        numbered = enumerate(io.StringIO(text, newline="\n"), 1)
        wanted = itertools.islice(numbered, self.start_line - 1, self.end_line)
        lines = (f"{number}: {line.rstrip()}" for number, line in wanted)
        return itertools.chain(lines, _notice_if_truncated(data))


class ListFiles(ReadingTool):
    """List one folder of the project. Folders end in a slash."""

    async def lines(self, access: ReadAccess, real: Path, masker: Masker) -> Iterable[str]:
        with os.scandir(real) as listing:
            entries = list(itertools.islice(listing, MAX_RESULT_BYTES))
        names = []
        for entry in entries:
            if access.hides_name(entry.path):
                continue
            suffix = "/" if entry.is_dir(follow_symlinks=False) else ""
            names.append(entry.name + suffix)
        return sorted(names)


class SearchFiles(ReadingTool):
    """Search the project's text files, but for those that git ignores. Gives path:line:text."""

    pattern: str = Field(description="An extended regular expression.", max_length=1000)
    ignore_case: bool = False

    async def lines(self, access: ReadAccess, real: Path, masker: Masker) -> Iterable[str]:
        if real.is_dir():
            folder = real
            pathspecs = []
        else:
            folder = real.parent
            pathspecs = [literal(real.name)]
        flags = ["--no-index", "--exclude-standard", "--no-textconv", "--no-color"]
        flags += ["--no-full-name", "--no-column", "-EInz"]
        if self.ignore_case:
            flags.append("-i")
        output = await _run_git(Git(folder), "grep", *flags, "-e", self.pattern, "--", *pathspecs)
        return itertools.chain(_visible_hits(output, folder, access), _notice_if_truncated(output))


def _visible_hits(grep_output: bytes, folder: Path, access: ReadAccess) -> Iterator[str]:
    """Yield "path:line:text" for each hit of `git grep -nz` in `folder`, except in hidden files."""
    # A hit is "name\0number\0text\n". The name may itself contain a line break.
    for hit in re.finditer(r"([^\0]+)\0(\d+)\0([^\n]*)\n", os.fsdecode(grep_output)):
        name, line_number, text = hit.groups()
        path = folder / name
        if not access.hides_name(str(path)):
            yield f"{os.path.relpath(path, access.project)}:{line_number}:{text}"


class GitDiff(ReadingTool):
    """Show changes to tracked files. By default, from HEAD to the working tree."""

    base: str = Field("HEAD", description="The commit to compare with.")
    head: str = Field("", description="A commit to compare, in place of the working tree.")
    staged: bool = Field(False, description="Compare the index, in place of the working tree.")

    async def lines(self, access: ReadAccess, real: Path, masker: Masker) -> Iterable[str]:
        git = await Git.at(access.root)
        empty_tree = await git.empty_tree()
        diff = ["diff", *DIFF_FLAGS]
        if self.staged:
            diff.append("--cached")
        for revision in (self.base, self.head):
            if revision == empty_tree:  # A first commit is compared with this, which is no commit.
                diff.append(revision)
            elif revision:
                diff.append(await git.required_commit(revision))
        pathspec = literal(real.relative_to(access.root))
        names = await git.paths(*diff, "--name-only", "-z", "--", pathspec)
        hidden = [name for name in names if access.hides_versions_of(name)]
        exclusions = [literal(name, ",exclude") for name in hidden]
        text = await _run_git(git, *diff, "--", pathspec, *exclusions)
        notes = [f"[{len(hidden)} hidden files are left out.]"] if hidden else []
        return [*notes, *text.decode(errors="replace").split("\n")]


class GitLog(ReadingTool):
    """Show the latest commits that touched a path, with their messages."""

    revision: str = "HEAD"
    count: int = Field(20, ge=1, le=200)

    async def lines(self, access: ReadAccess, real: Path, masker: Masker) -> Iterable[str]:
        git = await Git.at(access.root)
        commit = await git.required_commit(self.revision)
        pathspec = literal(real.relative_to(access.root))
        # Each commit gets a line with its id, date and author, and then its message, indented.
        flags = ["--no-patch", "--format=%H %as %an%n%w(0,4,4)%B", f"--max-count={self.count}"]
        text = await _run_git(git, "log", *flags, commit, "--", pathspec)
        return text.decode(errors="replace").split("\n")


# Codex stores the tools' names and schemas with a thread when it starts. An old thread keeps
# calling the tools as they were defined then, even after this server is upgraded.
TOOLS: dict[str, type[ReadingTool]] = {
    "read_file": ReadFile,
    "list_files": ListFiles,
    "search_files": SearchFiles,
    "git_diff": GitDiff,
    "git_log": GitLog,
}


def specifications() -> list[Json]:
    """Return each tool's name, description and JSON schema, in the form that Codex takes."""
    return [
        {
            "type": "function",
            "name": name,
            "description": tool.__doc__,
            "inputSchema": tool.model_json_schema(),
        }
        for name, tool in TOOLS.items()
    ]


async def use_tool(access: ReadAccess, masker: Masker, name: str, arguments: Json) -> str:
    """Run a tool that the model has called, and return its output. Raise if the call fails."""
    try:
        non_null = {key: value for key, value in arguments.items() if value is not None}
        tool = TOOLS[name].model_validate(non_null)
        real = _resolve_readable(access, tool.path)
        lines = await tool.lines(access, real, masker)
        return _join_within_limits(lines)
    except ValidationError as error:
        faults = (f"{fault['loc']}: {fault['msg']}" for fault in error.errors())
        raise invalid(one_line("; ".join(faults), 500)) from None
    except (OSError, ValueError, KeyError) as error:
        raise invalid(f"{name} failed: {one_line(str(error), 500)}") from None


async def _run_git(git: Git, *arguments: str) -> bytes:
    """Return git's output, up to MAX_SCAN_BYTES. Raise DiscussionError if git fails."""
    subcommand = arguments[0]
    done = await git.run(*arguments, seconds=timing.READING_TOOL, max_bytes=MAX_SCAN_BYTES)
    found_nothing = subcommand == "grep" and done.status == 1
    reached_limit = len(done.output) >= MAX_SCAN_BYTES
    if done.status == 0 or found_nothing or reached_limit:
        return done.output
    raise failure_of(subcommand, done)


def _notice_if_truncated(data: bytes) -> list[str]:
    if len(data) == MAX_SCAN_BYTES:
        return ["[Only the first 16 MiB were looked at.]"]
    return []


def _join_within_limits(lines: Iterable[str]) -> str:
    """Join the lines, shortening long ones, and stop with a notice at MAX_RESULT_BYTES."""
    kept = []
    bytes_left = MAX_RESULT_BYTES
    for line in lines:
        if len(line) > MAX_LINE_CHARACTERS:
            line = line[:MAX_LINE_CHARACTERS] + "[…]"
        # Count the line's size as JSON. The model may call a tool from a script that prints JSON.
        bytes_left -= len(encode(line))
        if bytes_left < 0:
            kept.append(_CUT_NOTICE)
            break
        kept.append(line)
    return "\n".join(kept) or "[Nothing.]"
