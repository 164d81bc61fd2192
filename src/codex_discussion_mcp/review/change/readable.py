"""Diffs of files that git cannot show well: notebooks, UTF-16, and source code with a few NULs.

Both sides of such a file are turned into plain text, and git compares those texts.
"""

import json
import re
from dataclasses import dataclass

from codex_discussion_mcp.git.diffs import FileDiff, diff_files
from codex_discussion_mcp.git.store import LINK_MODE, Files, ObjectStore, object_id
from codex_discussion_mcp.util.wire import (
    MALFORMED,
    SNIFFED_BYTES,
    UTF_16_MARKS,
    file_text,
    is_binary,
)

MAX_BATCH_BYTES = 32 * 2**20  # How much file content is read into memory at once.
# Matches the line in a notebook's JSON on which a cell's source starts. Group 1 is set if the line
# is `"source": [`, so that the source follows on the next lines.
_SOURCE_KEY = re.compile(r'\s*"source":\s*(\[\s*$)?')


@dataclass(frozen=True)
class Notebook:
    """A Jupyter notebook as plain text: each cell's source, after a line such as `# %% code`."""

    lines: list[str]
    cells: list[int]  # For each of `lines`, its cell's number, from 1.
    file_lines: list[int]  # For each of `lines`, its line number in the notebook's JSON file.

    @classmethod
    def parse(cls, name: str, content: bytes) -> "Notebook | None":
        """Return the notebook in a file, or None if the file is not a valid notebook."""
        if not is_notebook(name):
            return None
        try:
            cells = json.loads(content)["cells"]
            sources = [(str(cell["cell_type"]), "".join(cell["source"])) for cell in cells]
        except (RecursionError, *MALFORMED):
            return None
        starts = _source_starts(content)
        if len(starts) != len(sources):
            # The JSON is not laid out as Jupyter writes it, so every line maps to the first.
            starts = [(1, False)] * len(sources)
        notebook = cls([], [], [])
        for cell, (kind, source) in enumerate(sources, 1):
            start, is_multiline = starts[cell - 1]
            lines = [f"# %% {kind}", *source.removesuffix("\n").split("\n")]
            for offset, line in enumerate(lines):
                notebook.lines.append(line)
                notebook.cells.append(cell)
                notebook.file_lines.append(start + offset if is_multiline else start)
        return notebook


def _source_starts(content: bytes) -> list[tuple[int, bool]]:
    """Return the line number of each "source" key, and whether its value is on the next lines.

    Jupyter writes each line of a cell's source on a line of its own, after that key.
    """
    starts = []
    lines = content.decode(errors="replace").split("\n")
    for number, line in enumerate(lines, 1):
        match = _SOURCE_KEY.match(line)
        if match:
            starts.append((number, bool(match[1])))
    return starts


def is_notebook(name: str) -> bool:
    return name.lower().endswith(".ipynb")


def as_text(name: str, content: bytes) -> bytes | None:
    """Return a file's content as the text that a reviewer should read, or None if it is binary."""
    notebook = Notebook.parse(name, content)
    if notebook:
        content = "".join(f"{line}\n" for line in notebook.lines).encode(errors="replace")
    elif content.startswith(UTF_16_MARKS):
        content = file_text(content, "backslashreplace").encode()
    if is_binary(content[:SNIFFED_BYTES]):
        return None
    return content.replace(b"\0", "\N{SYMBOL FOR NULL}".encode())


async def readable_diffs(
    store: ObjectStore, old: Files, new: Files, sizes: dict[str, int], max_bytes: int
) -> list[FileDiff]:
    """Return the diffs between two sets of files, with hard-to-read files converted to text.

    A file whose text is the same on both sides has no diff. `sizes` has the size of each object.
    """
    old = dict(old)
    new = dict(new)
    notebooks = {name for name in old | new if is_notebook(name)}
    await _turn_into_text(store, old, new, notebooks, sizes)
    diffs = await diff_files(store, old, new, max_bytes)
    # Git takes UTF-16, and any other text with a NUL, for binary. Convert those and compare again.
    binary = set()
    for diff in diffs:
        if diff.is_binary:
            binary.add(diff.name)
            binary.add(diff.old_name or "")
    if await _turn_into_text(store, old, new, binary, sizes):
        diffs = await diff_files(store, old, new, max_bytes)
    return diffs


async def _turn_into_text(
    store: ObjectStore, old: Files, new: Files, names: set[str], sizes: dict[str, int]
) -> bool:
    """Store the named files as text, and update their entries in `old` and `new` in place.

    Return whether any entry has changed.
    """
    # Each item of a batch is a side, and the name of a file on that side.
    batches: list[list[tuple[Files, str]]] = []
    room = 0
    for files in (old, new):
        for name in sorted(names & files.keys()):
            if not files[name].startswith(LINK_MODE):
                size = sizes.get(object_id(files[name]), 0)
                if size > room or not batches:
                    batches.append([])
                    room = MAX_BATCH_BYTES
                batches[-1].append((files, name))
                room -= size
    has_changed = False
    for batch in batches:
        contents = await store.contents([files[name] for files, name in batch])
        changes = []
        for (files, name), content in zip(batch, contents, strict=True):
            text = as_text(name, content)
            if text is not None and text != content:
                changes.append((files, name, text))
        if changes:
            has_changed = True
            ids = await store.add([text for _, _, text in changes])
            for (files, name, _), new_id in zip(changes, ids, strict=True):
                mode = files[name][:6]
                files[name] = f"{mode} {new_id}"
    return has_changed
