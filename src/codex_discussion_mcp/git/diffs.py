"""Makes unified diffs with git, and parses them into files and hunks. Nothing here edits a file.

A diff is a list with one `FileDiff` for each file. The text comes from git, or from a stored proof
(a test and a fix for a review's finding), whose line numbers and counts may be wrong.

The "sign" of a line is its first character: "+" if added, "-" if removed and " " if unchanged.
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
# Matches "@@ -12,0 +13,4 @@ def f():". The groups are the old start, ",0" if the old side is empty,
# the same two for the new side, and the heading.
_HUNK_HEADER = re.compile(r"@@ -(\d+)(,0\b)?\S* \+(\d+)(,0\b)?\S* @@(.*)")
# Captures the path in a line such as "--- a/x.py", "+++ b/x.py" or "rename from x.py".
_NAME_LINE = re.compile(r"(?:--- |\+\+\+ |(?:rename|copy) (?:from|to) )(.*?)\t?$")
# Captures "b/x.py" in "diff --git a/x.py b/x.py".
_GIT_LINE = re.compile(r'diff --git .* ("?b/.*)')


@dataclass(frozen=True)
class Hunk:
    """One "@@" section of a diff. Each of `lines` begins with its sign, and has no line end."""

    old_start: int  # The number of the first line on each side, even if that side has none here.
    new_start: int
    lines: list[str]
    heading: str = ""

    def count(self, sign: str) -> int:
        """Return the number of lines on the old side for "-", or on the new side for "+"."""
        # An empty line counts as unchanged, since a model may leave out its leading space.
        signs = ("", " ", sign)
        return len([line for line in self.lines if line[:1] in signs])

    @property
    def text(self) -> str:
        old = _span(self.old_start, self.count("-"))
        new = _span(self.new_start, self.count("+"))
        header = f"@@ -{old} +{new} @@{self.heading}"
        return "".join(f"{line}\n" for line in [header, *self.lines])

    def numbered(self) -> Iterator[tuple[int, int, str]]:
        """Yield the old line number, the new line number and the text of each line.

        On a side that lacks the line, the number is that of the side's next line.
        """
        old = self.old_start
        new = self.new_start
        for line in self.lines:
            yield old, new, line
            if line[:1] in ("", " ", "-"):
                old += 1
            if line[:1] in ("", " ", "+"):
                new += 1


@dataclass(frozen=True)
class FileDiff:
    """The diff of one file, or a part of that diff with some consecutive hunks."""

    name: str
    text: str | None  # None if the diff was too large to load.
    old_name: str | None = None  # The earlier name, if the file was renamed.
    is_binary: bool = False
    is_utf8: bool = True  # If False, `text` has an escape such as \xb0 for each invalid byte.

    @cached_property
    def size(self) -> int:
        """The size of the text in bytes."""
        return len((self.text or "").encode())

    @property
    def header(self) -> str:
        """The text before the first hunk."""
        return re.split(r"(?m)^@@ ", self.text or "", maxsplit=1)[0]

    @cached_property
    def hunks(self) -> list[Hunk]:
        hunks: list[Hunk] = []
        for line in (self.text or "").removesuffix("\n").split("\n"):
            match = _HUNK_HEADER.match(line)
            if match:
                old_start = int(match[1])
                new_start = int(match[3])
                # For a side with no lines, the header has the number of the line before.
                if match[2]:
                    old_start += 1
                if match[4]:
                    new_start += 1
                hunks.append(Hunk(old_start, new_start, [], match[5]))
            elif hunks:
                hunks[-1].lines.append(line)
        return hunks

    @property
    def names(self) -> list[str]:
        """The paths that the header mentions, such as both names of a renamed file."""
        return _names_in(self.header)

    @property
    def is_new(self) -> bool:
        return bool(re.search(r"(?m)^(--- /dev/null|new file mode)", self.header))

    def lines(self, sign: str) -> list[str]:
        """Return the added ("+") or the removed ("-") lines, stripped. Blank lines are left out."""
        lines = []
        for hunk in self.hunks:
            for line in hunk.lines:
                if line[:1] == sign and line[1:].strip():
                    lines.append(line[1:].strip())
        return lines

    @cached_property
    def changed_lines(self) -> set[int]:
        """The numbers of the changed lines in the new file.

        A deletion has no line of its own there, so the lines before and after it count as changed.
        """
        changed = set()
        for hunk in self.hunks:
            deleted_at = set()
            for _, number, line in hunk.numbered():
                if line[:1] == "-":
                    deleted_at.add(number)
                elif line[:1] == "+":
                    changed.add(number)
                    deleted_at.discard(number)  # This is a replacement, and not a deletion.
            changed |= deleted_at | {number - 1 for number in deleted_at}
        return changed

    def with_numbers(self) -> str:
        """Return the text with a line number before each line of the new side: `437 +text`."""
        if not self.text:
            return ""
        lines = []
        number = 0  # The number of the next line, or 0 outside a hunk.
        for line in self.text.removesuffix("\n").split("\n"):
            match = _HUNK_HEADER.match(line)
            if match:
                number = int(match[3])
            elif line.startswith("diff --git "):
                number = 0
            elif number and line[:1] in ("+", " "):
                line = f"{number} {line}"
                number += 1
            lines.append(f"{line}\n")
        return "".join(lines)

    def within(self, old: list[str]) -> list[str]:
        """Return the diff's lines with the whole file as context, each beginning with its sign.

        `old` has the lines of the file before the change.
        """
        whole: list[str] = []
        position = 0
        for hunk in self.hunks:
            # A line that begins with a backslash is git's "\ No newline at end of file".
            lines = [line or " " for line in hunk.lines if line[:1] != "\\"]
            old_side = [line[1:] for line in lines if line[0] != "+"]
            # A model's line numbers are often wrong. Like `git apply`, use the place that matches
            # the hunk's content and is nearest to the stated one.
            matching_starts = []
            for index in range(position, len(old) + 1):
                if old[index : index + len(old_side)] == old_side:
                    matching_starts.append(index)
            stated = max(hunk.old_start - 1, position)
            start = min(matching_starts, key=lambda index: abs(index - stated), default=stated)
            whole += [f" {line}" for line in old[position:start]]
            whole += lines
            position = start + len(old_side)
        return whole + [f" {line}" for line in old[position:]]

    def line_now(self, old_line: int) -> int:
        """Return the number that line `old_line` of the old file has in the new file."""
        shift = 0
        for hunk in self.hunks:
            for old, _, line in hunk.numbered():
                if line[:1] == "+" and old <= old_line:
                    shift += 1
                elif line[:1] == "-" and old < old_line:
                    shift -= 1
        return old_line + shift


def parse_diff(diff: str) -> list[FileDiff]:
    """Split a diff into one `FileDiff` for each file, and correct the line counts of its hunks.

    With a count that is too low, git would drop the lines beyond it.
    """
    lines = diff.removesuffix("\n").split("\n") if diff.strip() else []
    sections: list[list[str]] = []
    has_hunk = False
    for number, line in enumerate(lines):
        # A file's header may lack the "diff --git" line, and begin with "---" and "+++".
        following = [later[:3] for later in lines[number + 1 : number + 3]]
        is_bare_header = line.startswith("--- ") and following == ["+++", "@@ "]
        starts_a_file = line.startswith("diff --git ") or (is_bare_header and has_hunk)
        if starts_a_file or not sections:
            sections.append([])
            has_hunk = False
        if line.startswith("@@ "):
            has_hunk = True
        sections[-1].append(line)
    return [_recounted("\n".join(section) + "\n") for section in sections]


def _recounted(text: str) -> FileDiff:
    """Parse the diff of one file, and rewrite each hunk's header with the true line counts."""
    file = FileDiff("", text.rstrip("\n") + "\n")
    if file.hunks:
        text = file.header + "".join(hunk.text for hunk in file.hunks)
    names = file.names
    name = names[-1] if names else ""
    return FileDiff(name, text)


def _span(start: int, count: int) -> str:
    """Format one side's range for a hunk header, as git does: "12", "12,3" or "11,0"."""
    if count == 1:
        return str(start)
    if count == 0:
        start = max(start - 1, 0)  # An empty range has the number of the line before.
    return f"{start},{count}"


def _names_in(header: str) -> list[str]:
    names = []
    for line in header.split("\n"):
        match = _NAME_LINE.match(line) or _GIT_LINE.match(line)
        if match and match[1] and match[1] != "/dev/null":
            names.append(re.sub(r"^[ab]/", "", _unquoted(match[1])))
    return list(dict.fromkeys(names))


def _unquoted(name: str) -> str:
    """Decode a name from a diff's header, where git quotes unusual bytes as in a C string."""
    if not (name.startswith('"') and name.endswith('"')):
        return name
    try:
        return os.fsdecode(codecs.escape_decode(os.fsencode(name[1:-1]))[0])
    except ValueError:
        return name[1:-1]


async def diff_files(store: ObjectStore, old: Files, new: Files, max_bytes: int) -> list[FileDiff]:
    """Return the diff between two sets of files, unaffected by the user's git settings.

    Renames are detected among these files alone, so no other file's content can get into the diff.
    A file whose diff is over `max_bytes`, or does not fit the total budget, has the text None.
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
    # Each file has a summary that ends with its status letter, and then its path. A renamed file
    # has the old path and the new one.
    for summary in fields:
        kind = summary.split()[-1]
        old_name = next(fields) if kind[0] == "R" else None
        name = next(fields)
        parts = [next(sections)]
        if kind == "T":  # Git shows a change of type, as to a symlink, as a deletion and addition.
            parts.append(next(sections))
        if None in parts:
            diffs.append(FileDiff(name, None, old_name))
            continue
        data = b"".join(part for part in parts if part)
        text = data.decode(errors="backslashreplace")
        is_binary = "\nBinary files " in text and "\n@@ " not in text
        is_utf8 = text.encode() == data
        diffs.append(FileDiff(name, text, old_name, is_binary, is_utf8))
    return diffs


def _read_output(path: Path, max_bytes: int) -> tuple[list[str], list[bytes | None]]:
    """Split the output of `--raw -z -p` into the fields of its file list, and each file's patch.

    To bound memory, a patch may have `max_bytes`, and all together 16 times as much. The smallest
    are loaded first, and a patch that does not fit is returned as None.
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
