"""Finds the `path:line` citations in an answer, and reports those whose file or line is missing.

Much other text looks like a citation, such as "localhost:8080" or "python:3.13". To avoid false
alarms, a missing file is reported only if the text clearly names a file.
"""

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

from codex_discussion_mcp.discussion.turn.citations import CitationReport
from codex_discussion_mcp.privacy.read_access import ReadAccess
from codex_discussion_mcp.privacy.walks import walk, without_prompts
from codex_discussion_mcp.util import timing
from codex_discussion_mcp.util.paths import normalised

MAX_PATH_CHARACTERS = 400

# Matches the line numbers after a path, such as ":12", ":12:5", ":12-20", "#L12-L20" or "†L12".
_LINE_RANGE = re.compile(
    r"(?::L?|[#†]L)(?P<first>[0-9]{1,9})(?:[:C][0-9]{1,9})?"
    r"(?:[-\u2013]L?(?P<last>[0-9]{1,9})(?:[:C][0-9]{1,9})?)?"
    r"(?![0-9A-Za-z]|[./-][0-9A-Za-z])"  # Not "python:3.13", "node:20-slim" or "host:80/a".
)
# A template for the text between the brackets {0} and {1}, which may have one level of such
# brackets in it, as in "app/[id]/page.tsx".
_BRACKETED_TEXT = r"(?:[^\n{0}{1}]|{0}[^\n{0}{1}]{{0,80}}{1}){{0,400}}+"
# Matches a Markdown link, such as "[a.py:12](src/a.py)".
_LINK = re.compile(
    r"\[(?P<label>" + _BRACKETED_TEXT.format(r"\[", r"\]") + r")\]"
    r"\(<?(?P<target>" + _BRACKETED_TEXT.format(r"\(", r"\)") + r")\)"
)
# Matches a URL without the name of its scheme, such as "://example.com:8080/a.py".
_URL = re.compile(r"://[^\s`<>\"')\]]*")
# Matches a path written backwards, such as "yp.a/crs". The text is reversed because a search that
# is anchored at its end takes quadratic time. Brackets belong to a path only in pairs, as in
# "app/(shop)/[id].tsx".
_REVERSED_PATH = re.compile(r"(?:[\w./@+~$-]|\)[\w.@-]+\(|\]+[\w.-]+\[+)+")
# Matches each place where a path could begin, such as before each word of "in my notes.md".
_PATH_MAY_BEGIN = re.compile(r"(?<![A-Za-z0-9_./-])(?=[\w./(\[~@$+])")
# Matches a host ("example.com/"), a variable ("$HOME") or a product's name ("Node.js").
_NOT_A_PROJECT_PATH = re.compile(r"[\w-]+(\.[\w-]+)*\.[a-z]{2,}/|\$|(?i:node|next|vue)\.js$")
# Matches the name of a common kind of source or text file, such as "Makefile" or "app.tsx".
_FILE_NAME = re.compile(
    r"(Makefile|Dockerfile|.*\.(py|pyi|ipynb|[cm]?[jt]sx?|vue|svelte|rs|go|java|kts?|scala|swift"
    r"|[ch]|[ch]pp|cc|cs|rb|php|lua|dart|exs?|hs|zig|sh|ps1|sql|proto|tf|nix|html|s?css|xml|json"
    r"|ya?ml|toml|ini|cfg|conf|env|lock|gradle|csv|log|txt|mdx?|rst))"
)


@dataclass(frozen=True)
class Citation:
    """A reference to a range of lines in a file, as an answer wrote it."""

    path: str
    first: int  # The first line's number, counted from 1.
    last: int
    # The citation has "#L" or is a link to a path with a "/", so it cannot be a port or a time.
    is_marked: bool
    prose: str = ""  # The line of text that has the citation, up to the end of the path.

    @cached_property
    def possible_paths(self) -> list[str]:
        """Every path that the citation could mean.

        A path can contain spaces, so "in my notes.md" could mean "my notes.md" or "notes.md".
        """
        paths = [self.prose[match.start() :] for match in _PATH_MAY_BEGIN.finditer(self.prose)]
        paths.append(self.path)
        return list(dict.fromkeys(paths))

    def __str__(self) -> str:
        if self.last == self.first:
            return f"{self.path}:{self.first}"
        return f"{self.path}:{self.first}-{self.last}"

    @property
    def names_a_file(self) -> bool:
        """Whether the text clearly names a file, and not a host's port, a Docker tag or a time."""
        if "..." in self.path or _NOT_A_PROJECT_PATH.match(self.path):
            return False
        if self.is_marked or self.path.startswith(("/", "./")):
            return True
        name = PurePath(self.path).name
        if _FILE_NAME.fullmatch(name):
            return "@" not in self.path or "/" in self.path  # Not a login, as in "me@host.sh:22".
        return "/" in self.path and "." in name


def may_cite(text: str) -> bool:
    """Return whether the text might have a citation. This is a cheap test that reads no file."""
    return bool(_LINE_RANGE.search(text))


def find_citations(text: str, project: PurePath) -> Iterator[Citation]:
    """Yield everything in the text that looks like a citation, in links and in prose."""
    # Shorten the project's own path to "./", because it may have spaces or other characters that
    # the patterns do not accept in a path.
    text = re.sub(rf"(?<![\w./:-]){re.escape(str(project))}/", "./", text)
    text = text.replace("\\_", "_").replace("\\n", "\n")  # Undo Markdown's and JSON's escapes.
    position = 0
    for link in _LINK.finditer(text):
        yield from _citations_in_prose(text[position : link.start()])
        yield from _citations_in_link(link["label"], link["target"])
        position = link.end()
    yield from _citations_in_prose(text[position:])


def _citations_in_link(label: str, target: str) -> Iterator[Citation]:
    """Yield the citation in a Markdown link, if it has one.

    The path always comes from the target. The line numbers can come from the target or the label.
    """
    target = target.partition(' "')[0]  # Drop the link's title.
    target = unquote(target.removesuffix(">").removeprefix("file://"))
    lines = _LINE_RANGE.search(target)
    if lines:
        path = target[: lines.start()]
    else:
        path = target
        lines = _LINE_RANGE.search(label)
    # A target with ":" or "#" left in it is a URL or an anchor.
    if lines and path and not re.search("[:#]", path):
        yield _citation(path, lines, is_marked="/" in path)


def _citations_in_prose(text: str) -> Iterator[Citation]:
    """Yield a citation for each line range that directly follows something like a path."""
    text = _URL.sub(" ", text.replace("file://", ""))
    for lines in _LINE_RANGE.finditer(text):
        start = max(lines.start() - MAX_PATH_CHARACTERS, 0)
        before = text[start : lines.start()]
        # A path cannot reach back past a line break or a backtick.
        before = before.rpartition("\n")[2]
        before = before.rpartition("`")[2]
        reversed_path = _REVERSED_PATH.match(before[::-1])
        if not reversed_path:
            continue
        path = reversed_path[0][::-1]
        if text.startswith("_", lines.end()):  # The citation is in italics, as in "_a.py:12_".
            path = path.lstrip("_")
        previous_character = before.removesuffix(path)[-1:]
        has_letter = any(map(str.isalpha, path))
        is_windows_path = previous_character == "\\"
        starts_with_port = previous_character == ":" and path[:1].isdigit()  # "host:3000/a.js:9"
        if has_letter and not is_windows_path and not starts_with_port:
            yield _citation(path, lines, is_marked=False, prose=before)


def _citation(path: str, lines: re.Match[str], is_marked: bool, prose: str = "") -> Citation:
    first = int(lines["first"])
    last = max(first, int(lines["last"] or 0))
    has_line_mark = not lines[0].startswith(":")  # The range begins with "#L" or "†L".
    return Citation(path, first, last, is_marked or has_line_mark, prose)


MAX_FILE_BYTES = 32 * 2**20  # A larger file is not read, and any line in it counts as valid.


async def check_citations(text: str, access: ReadAccess) -> CitationReport:
    """Return the text's broken citations. After a timeout, return those found so far."""
    broken: list[str] = []
    if not may_cite(text):
        return CitationReport()
    try:
        checking = asyncio.to_thread(Checker(access).check, text, broken)
        await asyncio.wait_for(checking, timing.CITATIONS)
    except TimeoutError:
        return CitationReport(broken=list(dict.fromkeys(broken)), timed_out=True)
    return CitationReport(broken=list(dict.fromkeys(broken)))


class Checker:
    """Checks citations against the project's files. Its methods do blocking I/O.

    The checker reads only regular files inside the project that the policy does not hide. A
    citation that it cannot check counts as valid.
    """

    def __init__(self, access: ReadAccess) -> None:
        self._project = Path(os.path.realpath(access.project))
        self._access = access
        # The checker runs in a worker thread, which cannot be cancelled, so it must stop itself.
        self._deadline = time.monotonic() + timing.CITATIONS
        self._line_counts: dict[str, float] = {}
        self._real_folder = cache(os.path.realpath)

    def check(self, text: str, broken: list[str]) -> None:
        """Append each broken citation to `broken`, which keeps them if TimeoutError is raised."""
        for citation in find_citations(text, self._project):
            self._raise_if_out_of_time()
            with suppress(ValueError):  # The path has a NUL character, so it names no file.
                if self._is_broken(citation):
                    shown = replace(citation, path=self._path_to_show(citation))
                    broken.append(str(shown))

    def _is_broken(self, citation: Citation) -> bool:
        if not self._may_read(self._absolute(citation.path)):
            return False
        file_exists = False
        for path in self._candidates(citation):
            if 0 < citation.first <= citation.last <= self._count_lines(path):
                return False
            file_exists = True
        return file_exists or citation.names_a_file

    def _candidates(self, citation: Citation) -> Iterator[str]:
        """Yield the existing paths that a citation could mean, the likeliest first."""
        if citation.path.isalnum() and citation.path.islower() and not citation.is_marked:
            return  # "db:5432" is a host and a port, even if the project has a file "db".
        likeliest = self._absolute(citation.path)
        if os.path.lexists(likeliest):
            yield likeliest
        for possible_path in citation.possible_paths:
            path = self._absolute(possible_path)
            if os.path.lexists(path):
                yield path
        if not citation.names_a_file:
            return
        # Codex often leaves out folders that it has named before, so search the whole project.
        for possible_path in citation.possible_paths:
            name = os.path.basename(possible_path)
            for path in self._files_by_name.get(name, []):
                if path.endswith(f"/{possible_path}"):
                    yield path

    def _count_lines(self, path: str) -> float:
        """Return the number of lines in a file, or infinity if the file is not to be read."""
        if path not in self._line_counts:
            self._raise_if_out_of_time()
            self._line_counts[path] = float("inf")
            with suppress(OSError):
                is_small = os.path.isfile(path) and os.path.getsize(path) < MAX_FILE_BYTES
                if is_small and self._may_read(path):
                    self._line_counts[path] = _count_lines(path)
        return self._line_counts[path]

    @cached_property
    def _files_by_name(self) -> dict[str, list[str]]:
        files = defaultdict(list)
        # `without_prompts` skips the folders for which macOS would ask the user for permission.
        for number, entry in enumerate(walk(self._project, without_prompts())):
            files[entry.name].append(entry.path)
            if number % 1000 == 0:
                self._raise_if_out_of_time()
        return files

    def _absolute(self, text: str) -> str:
        return os.path.join(self._project, os.path.expanduser(text))

    def _path_to_show(self, citation: Citation) -> str:
        """Return the first possible path that exists, or else the path as it was cited."""
        for path in citation.possible_paths:
            if os.path.lexists(self._absolute(path)):
                return relative(path, self._project)
        return relative(citation.path, self._project)

    def _may_read(self, path: str) -> bool:
        """Return whether a path leads into the project, and neither it nor its target is hidden."""
        # Resolve the folder separately, because that result is cached.
        folder, name = os.path.split(path)
        real_path = os.path.normpath(os.path.join(self._real_folder(folder), name))
        if os.path.islink(real_path):
            real_path = os.path.realpath(real_path)
        project_prefix = os.path.join(self._project, "")
        if not f"{real_path}/".startswith(project_prefix):
            return False
        names = {os.path.normpath(path), real_path}
        return not any(map(self._access.hides_name, names))

    def _raise_if_out_of_time(self) -> None:
        if time.monotonic() > self._deadline:
            raise TimeoutError


def _count_lines(path: str) -> int:
    count = 0
    last_byte = b"\n"
    with open(path, "rb", buffering=0) as file:
        while block := file.read(2**20):
            count += block.count(b"\n")
            last_byte = block[-1:]
    if last_byte != b"\n":
        count += 1  # The last line has no line break.
    return count


def relative(text: str, project: Path) -> str:
    """Return a path relative to the project if it is inside, and otherwise as an absolute path."""
    path = normalised(project / text)
    return str(path.relative_to(project) if path.is_relative_to(project) else path)
