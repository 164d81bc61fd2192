"""Combines several patches into one, where each was made against the same original files.

The `patch` command uses this to print the tests and fixes of several findings as a single patch.
"""

import os
import tempfile
from collections import Counter
from collections.abc import Mapping
from difflib import SequenceMatcher
from pathlib import Path

from codex_discussion_mcp.git.command import DIFF_FLAGS, Git
from codex_discussion_mcp.git.diffs import FileDiff, parse_diff
from codex_discussion_mcp.git.store import NO_CONFIG
from codex_discussion_mcp.util.errors import invalid


async def combined(patches: Mapping[str, str], root: Path) -> str:
    """Return one patch with all the changes of `patches`, which maps a label to a patch's text.

    A file that several patches edit is read from `root` and merged. Raise INVALID_ARGUMENT if a
    patch does not apply to such a file, or if two patches change the same lines.
    """
    diffs = {name: parse_diff(patch) for name, patch in patches.items()}
    patch_counts: Counter[str] = Counter()
    for files in diffs.values():
        patch_counts.update({file.name for file in files})

    text = ""
    for files in diffs.values():
        for file in files:
            if patch_counts[file.name] == 1:
                text += file.text or ""

    shared_paths = [path for path, count in patch_counts.items() if count > 1]
    for path in shared_paths:
        if not (root / path).resolve().is_relative_to(root.resolve()):
            raise invalid(f"The patches cannot be combined: {path} is outside the repository.")
        patches_of_path = {name: _part_for(path, files) for name, files in diffs.items()}
        with tempfile.TemporaryDirectory() as folder:
            text += await _merged_diff(Path(folder), root, path, patches_of_path)
    return text


def _part_for(path: str, files: list[FileDiff]) -> str:
    """Return the part of a parsed patch that edits `path`."""
    return "".join(file.text or "" for file in files if file.name == path)


async def _merged_diff(folder: Path, root: Path, path: str, patches: dict[str, str]) -> str:
    """Apply each patch to its own copy of `root/path`, and return the diff of the merged results.

    `folder` is an empty folder to work in.
    """
    variables = NO_CONFIG | {"GIT_CEILING_DIRECTORIES": str(folder)}
    base = (root / path).read_bytes() if (root / path).is_file() else None
    old = folder / "a" / path
    new = folder / "b" / path
    versions = []

    def put_base(file: Path) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.unlink(missing_ok=True)
        if base is not None:
            file.write_bytes(base)

    for name, patch in patches.items():
        if patch:
            put_base(new)
            done = await Git(folder / "b", variables=variables).run("apply", stdin=patch.encode())
            if done.status != 0 or new.is_symlink() or not new.is_file():
                raise invalid(
                    f"The patch for {name} does not apply to {path}. "
                    "Check out the code that was reviewed, and try again."
                )
            versions.append(new.read_bytes())
    put_base(old)
    new.write_bytes(_merged(base or b"", versions, path))
    words = ["diff", *DIFF_FLAGS, "--no-index", "--no-prefix", "a", "b"]
    done = await Git(folder, variables=variables).run(*words)
    return os.fsdecode(done.output)


def _merged(base: bytes, versions: list[bytes], path: str) -> bytes:
    """Return `base` with the edits of all `versions`. Raise INVALID_ARGUMENT if two overlap.

    Lines that several versions insert at the same place are kept one after the other. Git's own
    merge would report a conflict there.
    """
    lines = base.splitlines(keepends=True)
    edits = []  # Each has the start and the end of a range of `lines`, and the text to put there.
    for version in versions:
        new_lines = version.splitlines(keepends=True)
        matcher = SequenceMatcher(None, lines, new_lines, autojunk=False)
        for tag, start, end, new_start, new_end in matcher.get_opcodes():
            if tag != "equal":
                edits.append((start, end, b"".join(new_lines[new_start:new_end])))

    distinct_edits = dict.fromkeys(edits)
    merged = []
    position = 0
    for start, end, text in sorted(distinct_edits, key=lambda edit: edit[:2]):
        if start < position:
            raise invalid(
                f"These patches change the same lines of {path}, so they cannot be combined. "
                "Run `patch` for one finding at a time."
            )
        merged += [*lines[position:start], text]
        position = end
    return b"".join([*merged, *lines[position:]])
