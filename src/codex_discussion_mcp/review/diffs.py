"""The diff between two sets of files, under our own git settings, one piece for each file."""

import asyncio
import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from codex_discussion_mcp.base.conditions import together
from codex_discussion_mcp.git.store import Files, ObjectStore

CONTEXT_LINES = 5
_HUNK = re.compile(r"@@ -\S+ \+(\d+)(,0)?")


@dataclass(frozen=True)
class FileDiff:
    """The diff of one file, or a run of its hunks."""

    name: str
    text: str | None  # None if it is over the limit.
    old_name: str | None = None  # Of a renamed file.
    is_binary: bool = False

    @cached_property
    def size(self) -> int:
        return len((self.text or "").encode())

    @cached_property
    def changed_lines(self) -> set[int]:
        """On the new side. A deletion lies between two lines, and touches both."""
        lines, number, removes = set[int](), None, False
        for line in (self.text or "").split("\n"):
            if removes and number is not None and line[:1] not in ("+", "-", "\\"):
                lines |= {number - 1, number}
            removes = line[:1] == "-" or (removes and line[:1] == "\\")
            if hunk := _HUNK.match(line):
                number = int(hunk[1]) + bool(hunk[2])
            elif number is not None and line[:1] in ("+", " "):
                if line[0] == "+":
                    lines.add(number)
                number += 1
        return lines


async def diff_files(store: ObjectStore, old: Files, new: Files, max_bytes: int) -> list[FileDiff]:
    """Renames are found among these files alone, so nothing else can get into the diff."""
    if not (old or new):
        return []
    trees = await together(store.tree(old), store.tree(new))
    words, output = ["diff-tree", "-r", "--find-renames", "-l2000", *trees], store.folder / "diff"
    listed, _ = await together(
        store.git.output(*words, "--name-status", "-z"),
        store.git.output(*words, "-p", f"-U{CONTEXT_LINES}", f"--output={output}"),
    )
    fields = iter(os.fsdecode(listed).split("\0")[:-1])
    changes = [(kind, next(fields), next(fields) if kind[0] == "R" else None) for kind in fields]
    sections = iter(await asyncio.to_thread(_sections, output, max_bytes))
    pieces = []
    for kind, name, new_name in changes:
        # A file that becomes a link is shown as a deletion and an addition.
        parts = [next(sections) for _ in range(2 if kind == "T" else 1)]
        text = None if None in parts else "".join(filter(None, parts))
        is_binary = bool(text and "\nBinary files " in text and "\n@@ " not in text)
        pieces.append(FileDiff(new_name or name, text, new_name and name, is_binary))
    return pieces


def _sections(path: Path, max_bytes: int) -> list[str | None]:
    """Each file's part of a diff. The small ones come first into a bounded share of memory."""
    starts, position = [], 0
    with path.open("rb") as file:
        for line in file:
            if line.startswith(b"diff --git "):
                starts.append(position)
            position += len(line)
        spans = list(zip(starts, [*starts[1:], position], strict=False))
        texts, room = dict[int, str](), 16 * max_bytes
        for start, end in sorted(spans, key=lambda span: span[1] - span[0]):
            if end - start <= min(max_bytes, room):
                texts[start] = os.pread(file.fileno(), end - start, start).decode(errors="replace")
                room -= end - start
    return [texts.get(start) for start in starts]
