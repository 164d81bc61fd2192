"""Unified diffs: makes them with git, reads them, and cuts them. It applies none.

A diff is kept as one `FileDiff` for each file. It comes from git, or from a stored proof.
"""

import asyncio
import codecs
import itertools
import mmap
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from codex_discussion_mcp.git.store import Files, ObjectStore

CONTEXT_LINES = 5
_HUNK_HEADER = re.compile(r"@@ -(\d+)(,0\b)?\S* \+(\d+)(,0\b)?\S* @@(.*)")
_NAME_LINE = re.compile(r"(?:--- |\+\+\+ |(?:rename|copy) (?:from|to) )(.*?)\t?$")
_GIT_LINE = re.compile(r'diff --git .* ("?b/.*)')


@dataclass(frozen=True)
class Hunk:
    """A run of changed lines. Each of `lines` begins with its sign, and has no line end."""

    old_start: int  # The number of the first line on each side, even if that side has none here.
    new_start: int
    lines: list[str]
    heading: str = ""

    def count(self, sign: str) -> int:
        """The number of lines on one side. A model may leave out the blank of an empty line."""
        return sum(line[:1] in ("", " ", sign) for line in self.lines)

    @property
    def text(self) -> str:
        old, new = _span(self.old_start, self.count("-")), _span(self.new_start, self.count("+"))
        return "".join(f"{line}\n" for line in [f"@@ -{old} +{new} @@{self.heading}", *self.lines])

    def numbered(self) -> Iterator[tuple[int, int, str]]:
        """Each line, after the numbers that the old and the new side have reached there."""
        old, new = self.old_start, self.new_start
        for line in self.lines:
            yield old, new, line
            old += line[:1] in ("", " ", "-")
            new += line[:1] in ("", " ", "+")


@dataclass(frozen=True)
class FileDiff:
    """The diff of one file, or a run of its hunks."""

    name: str
    text: str | None  # None if it is over the limit.
    old_name: str | None = None  # Of a renamed file.
    is_binary: bool = False
    is_utf8: bool = True  # Otherwise `text` has an escape such as \xb0 for each other byte.

    @cached_property
    def size(self) -> int:
        return len((self.text or "").encode())

    @property
    def header(self) -> str:
        return re.split(r"(?m)^@@ ", self.text or "", maxsplit=1)[0]

    @cached_property
    def hunks(self) -> list[Hunk]:
        hunks: list[Hunk] = []
        for line in (self.text or "").removesuffix("\n").split("\n"):
            match = _HUNK_HEADER.match(line)
            if match:
                # For a side with no line, the header names the line before.
                starts = int(match[1]) + bool(match[2]), int(match[3]) + bool(match[4])
                hunks.append(Hunk(*starts, [], match[5]))
            elif hunks:
                hunks[-1].lines.append(line)
        return hunks

    @property
    def names(self) -> list[str]:
        """Each path that its header has."""
        return _names_in(self.header)

    @property
    def is_new(self) -> bool:
        return bool(re.search(r"(?m)^(--- /dev/null|new file mode)", self.header))

    def lines(self, sign: str) -> list[str]:
        """The added or the removed lines that are not blank, without their indentation."""
        signed = [line for hunk in self.hunks for line in hunk.lines if line[:1] == sign]
        return [line[1:].strip() for line in signed if line[1:].strip()]

    @cached_property
    def changed_lines(self) -> set[int]:
        """Numbers on the new side. A deletion lies between two lines, and touches both."""
        changed = set()
        for hunk in self.hunks:
            deleted_at = set()
            for _, number, line in hunk.numbered():
                if line[:1] == "-":
                    deleted_at.add(number)
                elif line[:1] == "+":
                    changed.add(number)
                    deleted_at.discard(number)  # Those lines were replaced.
            changed |= deleted_at | {number - 1 for number in deleted_at}
        return changed

    def with_numbers(self) -> str:
        """The text, with each line of the new side after its number: `437 +text`."""
        lines, number = [], 0
        for line in (self.text or "").removesuffix("\n").split("\n"):
            match = _HUNK_HEADER.match(line)
            if match:
                number = int(match[3])
            elif line.startswith("diff --git "):
                number = 0
            elif number and line[:1] in ("+", " "):
                line = f"{number} {line}"
                number += 1
            lines.append(f"{line}\n")
        return "".join(lines) if self.text else ""

    def within(self, old: list[str]) -> list[str]:
        """The whole file, with each line after its sign. `old` has the lines of the old side."""
        whole, done = list[str](), 0
        for hunk in self.hunks:
            lines = [line or " " for line in hunk.lines if line[:1] != "\\"]
            wanted = [line[1:] for line in lines if line[0] != "+"]
            # As git does, since a model's numbers are often wrong.
            places = (n for n in range(done, len(old) + 1) if old[n : n + len(wanted)] == wanted)
            named = max(hunk.old_start - 1, done)
            start = min(places, key=lambda place: abs(place - named), default=named)
            whole += [f" {line}" for line in old[done:start]] + lines
            done = start + len(wanted)
        return whole + [f" {line}" for line in old[done:]]

    def line_now(self, old_line: int) -> int:
        """Where a line of the old side has moved to."""
        shift = 0
        for hunk in self.hunks:
            for old, _, line in hunk.numbered():
                if line[:1] == "+" and old <= old_line:
                    shift += 1
                elif line[:1] == "-" and old < old_line:
                    shift -= 1
        return old_line + shift


def parse_diff(diff: str) -> list[FileDiff]:
    """Reads a diff of several files. Lines are counted anew: git drops those past a wrong count."""
    lines = diff.removesuffix("\n").split("\n") if diff.strip() else []
    sections: list[list[str]] = []
    has_hunk = False
    for number, line in enumerate(lines):
        following = [each[:3] for each in lines[number + 1 : number + 3]]
        is_bare_header = line.startswith("--- ") and following == ["+++", "@@ "]
        if not sections or line.startswith("diff --git ") or (is_bare_header and has_hunk):
            sections.append([])
            has_hunk = False
        has_hunk |= line.startswith("@@ ")
        sections[-1].append(line)
    return [_recounted("\n".join(section) + "\n") for section in sections]


def _recounted(text: str) -> FileDiff:
    file = FileDiff("", text.rstrip("\n") + "\n")
    if file.hunks:
        text = file.header + "".join(hunk.text for hunk in file.hunks)
    return FileDiff((file.names or [""])[-1], text)


def _span(start: int, count: int) -> str:
    if count == 1:
        return str(start)
    return f"{start if count else max(start - 1, 0)},{count}"


def _names_in(header: str) -> list[str]:
    names = []
    for line in header.split("\n"):
        match = _NAME_LINE.match(line) or _GIT_LINE.match(line)
        if match and match[1] and match[1] != "/dev/null":
            names.append(re.sub(r"^[ab]/", "", _unquoted(match[1])))
    return list(dict.fromkeys(names))


def _unquoted(name: str) -> str:
    """A name from a diff's header, where git quotes unusual bytes as C would."""
    if not (name.startswith('"') and name.endswith('"')):
        return name
    try:
        return os.fsdecode(codecs.escape_decode(os.fsencode(name[1:-1]))[0])
    except ValueError:
        return name[1:-1]


async def diff_files(store: ObjectStore, old: Files, new: Files, max_bytes: int) -> list[FileDiff]:
    """The diff between two sets of files, under our own git settings.

    Renames are found among these files alone, so nothing else can get into the diff.
    """
    if not (old or new):
        return []
    old_tree = await store.tree(old)
    output = store.folder / "diff"
    words = ["diff-index", "--cached", "--find-renames", "-l2000", "--raw", "-z"]
    async with store.index(new) as git:
        await git.output(*words, "-p", f"-U{CONTEXT_LINES}", f"--output={output}", old_tree)
    listed, texts = await asyncio.to_thread(_read_output, output, max_bytes)
    sections = iter(texts)
    fields = iter(listed)
    diffs = []
    for facts in fields:
        kind = facts.split()[-1]
        old_name = next(fields) if kind[0] == "R" else None
        # A file that becomes a link is shown as a deletion and an addition.
        parts = [next(sections) for _ in range(2 if kind == "T" else 1)]
        if None in parts:
            diffs.append(FileDiff(next(fields), None, old_name))
            continue
        data = b"".join(filter(None, parts))
        text = data.decode(errors="backslashreplace")
        is_binary = "\nBinary files " in text and "\n@@ " not in text
        diffs.append(FileDiff(next(fields), text, old_name, is_binary, text.encode() == data))
    return diffs


def _read_output(path: Path, max_bytes: int) -> tuple[list[str], list[bytes | None]]:
    """Splits the output of `--raw -z -p` into the fields of its list, and each file's patch.

    Memory is bounded: small patches come first, and one that finds no room is None.
    """
    if not path.stat().st_size:
        return [], []
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        list_end = data.find(b"\0\0")
        fields = os.fsdecode(data[:list_end]).split("\0")
        starts = []
        position = file.seek(list_end + 2)
        for line in file:
            if line.startswith(b"diff --git "):
                starts.append(position)
            position += len(line)
        spans = list(itertools.pairwise([*starts, position]))
        patches: dict[int, bytes] = {}
        room = 16 * max_bytes
        for start, end in sorted(spans, key=lambda span: span[1] - span[0]):
            if end - start <= min(max_bytes, room):
                patches[start] = data[start:end]
                room -= end - start
    return fields, [patches.get(start) for start in starts]
