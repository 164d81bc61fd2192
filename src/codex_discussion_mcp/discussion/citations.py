"""Finds the `path:line` citations in an answer, and checks which of them do not exist."""

import asyncio
import os
import re
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path, PurePath
from urllib.parse import unquote

from codex_discussion_mcp.discussion.turn.citations import Checked
from codex_discussion_mcp.privacy.read_access import ReadAccess
from codex_discussion_mcp.privacy.walks import walk, without_prompts
from codex_discussion_mcp.util import timing
from codex_discussion_mcp.util.paths import normalised

MAX_PATH_CHARACTERS = 400

_LINES = re.compile(
    r"(?::L?|[#†]L)(?P<first>[0-9]{1,9})(?:[:C][0-9]{1,9})?"
    r"(?:[-\u2013]L?(?P<last>[0-9]{1,9})(?:[:C][0-9]{1,9})?)?"
    r"(?![0-9A-Za-z]|[./-][0-9A-Za-z])"  # Or it is a version, a tag, or a port before a path.
)
_NESTED = r"(?:[^\n{0}{1}]|{0}[^\n{0}{1}]{{0,80}}{1}){{0,400}}+"
_LINK = re.compile(
    r"\[(?P<label>" + _NESTED.format(r"\[", r"\]") + r")\]"
    r"\(<?(?P<target>" + _NESTED.format(r"\(", r"\)") + r")\)"
)
_URL = re.compile(r"://[^\s`<>\"')\]]*")
# Matched on reversed text, since a search that is anchored at its end takes quadratic time.
# Brackets belong to a path only in pairs, as in app/(shop)/[id].tsx.
_REVERSED_PATH = re.compile(r"(?:[\w./@+~$-]|\)[\w.@-]+\(|\]+[\w.-]+\[+)+")
_PATH_MAY_BEGIN = re.compile(r"(?<![A-Za-z0-9_./-])(?=[\w./(\[~@$+])")
_NOT_OURS = re.compile(r"[\w-]+(\.[\w-]+)*\.[a-z]{2,}/|\$|(?i:node|next|vue)\.js$")
_FILE_NAME = re.compile(
    r"(Makefile|Dockerfile|.*\.(py|pyi|ipynb|[cm]?[jt]sx?|vue|svelte|rs|go|java|kts?|scala|swift"
    r"|[ch]|[ch]pp|cc|cs|rb|php|lua|dart|exs?|hs|zig|sh|ps1|sql|proto|tf|nix|html|s?css|xml|json"
    r"|ya?ml|toml|ini|cfg|conf|env|lock|gradle|csv|log|txt|mdx?|rst))"
)


@dataclass(frozen=True)
class Citation:
    path: str
    first: int
    last: int
    is_marked: bool  # As a link or with #L, which no port or time is.
    prose: str = ""  # Its line, up to the end of the path.

    @cached_property
    def readings(self) -> list[str]:
        """Each way to read the path: prose does not show where "my notes.md" begins."""
        starts = (start.start() for start in _PATH_MAY_BEGIN.finditer(self.prose))
        return list(dict.fromkeys([*(self.prose[start:] for start in starts), self.path]))

    def __str__(self) -> str:
        return f"{self.path}:{self.first}" + (f"-{self.last}" if self.last != self.first else "")

    @property
    def names_a_file(self) -> bool:
        """Whether it cannot be a host and port, an image and tag, or a time."""
        if "..." in self.path or _NOT_OURS.match(self.path):
            return False
        if self.is_marked or self.path.startswith(("/", "./")):
            return True
        name = PurePath(self.path).name
        if _FILE_NAME.fullmatch(name):
            return "@" not in self.path or "/" in self.path
        return "/" in self.path and "." in name


def may_cite(text: str) -> bool:
    return bool(_LINES.search(text))


def find_citations(text: str, project: PurePath) -> Iterator[Citation]:
    # The project's own path may hold spaces, or anything else.
    text = re.sub(rf"(?<![\w./:-]){re.escape(str(project))}/", "./", text)
    text = text.replace("\\_", "_").replace("\\n", "\n")  # Markdown's and JSON's escapes.
    position = 0
    for link in _LINK.finditer(text):
        yield from _in_prose(text[position : link.start()])
        yield from _in_link(link["label"], link["target"])
        position = link.end()
    yield from _in_prose(text[position:])


def _in_link(label: str, target: str) -> Iterator[Citation]:
    """The label is only a name for the target, though it may hold the line."""
    target = unquote(target.partition(' "')[0].removesuffix(">").removeprefix("file://"))
    in_target = _LINES.search(target)
    lines = in_target or _LINES.search(label)
    path = target[: in_target.start()] if in_target else target
    if lines and path and not re.search("[:#]", path):
        yield _citation(path, lines, is_marked="/" in path)


def _in_prose(text: str) -> Iterator[Citation]:
    text = _URL.sub(" ", text.replace("file://", ""))
    for lines in _LINES.finditer(text):
        before = text[max(lines.start() - MAX_PATH_CHARACTERS, 0) : lines.start()]
        before = before.rpartition("\n")[2].rpartition("`")[2]
        reversed_path = _REVERSED_PATH.match(before[::-1])
        if not reversed_path:
            continue
        path = reversed_path[0][::-1]
        if text.startswith("_", lines.end()):  # In italics.
            path = path.lstrip("_")
        lead = before.removesuffix(path)[-1:]
        follows_a_port = lead == ":" and path[:1].isdigit()
        if any(map(str.isalpha, path)) and lead != "\\" and not follows_a_port:
            yield _citation(path, lines, is_marked=False, prose=before)


def _citation(path: str, lines: re.Match[str], is_marked: bool, prose: str = "") -> Citation:
    first = int(lines["first"])
    last = max(first, int(lines["last"] or 0))
    return Citation(path, first, last, is_marked or lines[0][0] != ":", prose)


MAX_FILE_BYTES = 32 * 2**20  # A line that may lie beyond this is taken on trust.


async def check_citations(text: str, access: ReadAccess) -> Checked:
    broken: list[str] = []
    if not may_cite(text):
        return Checked()
    try:
        checking = asyncio.to_thread(Checker(access).check, text, broken)
        await asyncio.wait_for(checking, timing.CITATIONS)
    except TimeoutError:
        return Checked(broken=list(dict.fromkeys(broken)), timed_out=True)
    return Checked(broken=list(dict.fromkeys(broken)))


class Checker:
    """Reads only regular files inside the project, and none that is denied. In doubt, it trusts."""

    def __init__(self, access: ReadAccess) -> None:
        self._project = Path(os.path.realpath(access.project))
        self._access = access
        self._deadline = time.monotonic() + timing.CITATIONS  # A thread cannot be cancelled.
        self._line_counts: dict[str, float] = {}
        self._real_folder = cache(os.path.realpath)

    def check(self, text: str, broken: list[str]) -> None:
        """Adds to `broken` as it goes, so that a timeout keeps what was found."""
        for citation in find_citations(text, self._project):
            self._require_time()
            with suppress(ValueError):  # A NUL, which no path has.
                if self._is_broken(citation):
                    broken.append(str(replace(citation, path=self._shown(citation))))

    def _is_broken(self, citation: Citation) -> bool:
        if not self._may_read(self._locate(citation.path)):
            return False
        found = False
        for path in self._candidates(citation):
            if 0 < citation.first <= citation.last <= self._count_lines(path):
                return False
            found = True
        return found or citation.names_a_file

    def _candidates(self, citation: Citation) -> Iterator[str]:
        if citation.path.isalnum() and citation.path.islower() and not citation.is_marked:
            return  # "db:5432", beside a file "db".
        yield from filter(os.path.lexists, [self._locate(citation.path)])  # The likeliest.
        yield from filter(os.path.lexists, map(self._locate, citation.readings))
        if citation.names_a_file:  # Codex often leaves out the folders that it has named before.
            for reading in citation.readings:
                namesakes = self._files_by_name.get(os.path.basename(reading), [])
                yield from (path for path in namesakes if path.endswith(f"/{reading}"))

    def _count_lines(self, path: str) -> float:
        if path not in self._line_counts:
            self._require_time()
            self._line_counts[path] = float("inf")
            with suppress(OSError):
                is_small = os.path.isfile(path) and os.path.getsize(path) < MAX_FILE_BYTES
                if is_small and self._may_read(path):
                    self._line_counts[path] = _count_lines(path)
        return self._line_counts[path]

    @cached_property
    def _files_by_name(self) -> dict[str, list[str]]:
        files = defaultdict(list)
        for number, entry in enumerate(walk(self._project, without_prompts())):
            files[entry.name].append(entry.path)
            if number % 1000 == 0:
                self._require_time()
        return files

    def _locate(self, text: str) -> str:
        return os.path.join(self._project, os.path.expanduser(text))

    def _shown(self, citation: Citation) -> str:
        existing = (text for text in citation.readings if os.path.lexists(self._locate(text)))
        return relative(next(existing, citation.path), self._project)

    def _may_read(self, path: str) -> bool:
        folder, name = os.path.split(path)
        real = os.path.normpath(os.path.join(self._real_folder(folder), name))
        real = os.path.realpath(real) if os.path.islink(real) else real
        is_inside = f"{real}/".startswith(os.path.join(self._project, ""))
        return is_inside and not any(map(self._access.hides_name, {os.path.normpath(path), real}))

    def _require_time(self) -> None:
        if time.monotonic() > self._deadline:
            raise TimeoutError


def _count_lines(path: str) -> int:
    count, last = 0, b"\n"
    with open(path, "rb", buffering=0) as file:
        while block := file.read(2**20):
            count, last = count + block.count(b"\n"), block[-1:]
    return count + (last != b"\n")


def relative(text: str, project: Path) -> str:
    path = normalised(project / text)
    return str(path.relative_to(project) if path.is_relative_to(project) else path)
