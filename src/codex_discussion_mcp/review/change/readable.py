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

MAX_BATCH_BYTES = 32 * 2**20
_SOURCE_KEY = re.compile(r'\s*"source":\s*(\[\s*$)?')


@dataclass(frozen=True)
class Notebook:
    """A notebook as the reviewer gets it: each cell's source after a line such as `# %% code`."""

    lines: list[str]
    cells: list[int]  # For each of `lines`, its cell's number, from 1.
    file_lines: list[int]  # For each of `lines`, its line in the notebook's own file.

    @classmethod
    def parse(cls, name: str, content: bytes) -> "Notebook | None":
        """None for any other file, and for a notebook that is not valid."""
        if not is_notebook(name):
            return None
        try:
            cells = json.loads(content)["cells"]
            sources = [(str(cell["cell_type"]), "".join(cell["source"])) for cell in cells]
        except (RecursionError, *MALFORMED):
            return None
        # Jupyter writes each line of a source on a line of its own, after the cell's key.
        matches = map(_SOURCE_KEY.match, content.decode(errors="replace").split("\n"))
        keys = [(number, bool(match[1])) for number, match in enumerate(matches, 1) if match]
        if len(keys) != len(sources):
            keys = [(1, False)] * len(sources)
        notebook = cls([], [], [])
        for cell, (kind, source) in enumerate(sources, 1):
            key_line, is_spread = keys[cell - 1]
            for offset, line in enumerate([f"# %% {kind}", *source.removesuffix("\n").split("\n")]):
                notebook.lines.append(line)
                notebook.cells.append(cell)
                notebook.file_lines.append(key_line + offset if is_spread else key_line)
        return notebook


def is_notebook(name: str) -> bool:
    return name.lower().endswith(".ipynb")


def as_text(name: str, content: bytes) -> bytes | None:
    """What a reviewer should read of a file. None if it is binary."""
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
    """As `diff_files`. A file whose text is the same on both sides has no diff."""
    old, new = dict(old), dict(new)
    await _turn_into_text(store, old, new, set(filter(is_notebook, old | new)), sizes)
    diffs = await diff_files(store, old, new, max_bytes)
    binary = {name for each in diffs if each.is_binary for name in (each.name, each.old_name or "")}
    if await _turn_into_text(store, old, new, binary, sizes):
        diffs = await diff_files(store, old, new, max_bytes)
    return diffs


async def _turn_into_text(
    store: ObjectStore, old: Files, new: Files, names: set[str], sizes: dict[str, int]
) -> bool:
    """Replaces the entries of these files on both sides. Returns whether any has changed."""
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
                files[name] = f"{files[name][:6]} {new_id}"
    return has_changed
