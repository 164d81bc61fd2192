"""Finds the `path:line` citations in a text. No I/O."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath
from urllib.parse import unquote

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
        if not (reversed_path := _REVERSED_PATH.match(before[::-1])):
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
