"""Makes one patch of several that were each made from the same files."""

import tempfile
from collections import Counter
from collections.abc import Mapping
from difflib import SequenceMatcher
from pathlib import Path

from codex_discussion_mcp.git.command import DIFF_FLAGS, Git
from codex_discussion_mcp.git.diffs import parse_diff
from codex_discussion_mcp.git.store import NO_CONFIG
from codex_discussion_mcp.util.errors import invalid


async def combined(patches: Mapping[str, str], root: Path) -> str:
    """`patches` are by their names. Files that several of them edit are read from `root`."""
    diffs = {name: parse_diff(patch) for name, patch in patches.items()}
    counts = Counter(path for each in diffs.values() for path in {file.name for file in each})
    text = "".join(f.text or "" for each in diffs.values() for f in each if counts[f.name] == 1)
    for path in (path for path, count in counts.items() if count > 1):
        if not (root / path).resolve().is_relative_to(root.resolve()):
            raise invalid(f"{path} is outside the repository.")
        own = {
            n: "".join(f.text or "" for f in each if f.name == path) for n, each in diffs.items()
        }
        with tempfile.TemporaryDirectory() as folder:
            text += await _merged_diff(Path(folder), root, path, own)
    return text


async def _merged_diff(folder: Path, root: Path, path: str, patches: dict[str, str]) -> str:
    variables = NO_CONFIG | {"GIT_CEILING_DIRECTORIES": str(folder)}
    base = (root / path).read_bytes() if (root / path).is_file() else None
    old, new, versions = folder / "a" / path, folder / "b" / path, []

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
                raise invalid(f"{name} does not apply to {path}. Check the reviewed change out.")
            versions.append(new.read_bytes())
    put_base(old)
    new.write_bytes(_merged(base or b"", versions, path))
    words = ["diff", *DIFF_FLAGS, "--no-index", "--no-prefix", "a", "b"]
    return (await Git(folder, variables=variables).run(*words)).output.decode()


def _merged(base: bytes, versions: list[bytes], path: str) -> bytes:
    """Lines that are added at one place come one after the other. Git would call it a conflict."""
    lines, edits = base.splitlines(keepends=True), []
    for version in versions:
        new = version.splitlines(keepends=True)
        for tag, start, end, first, last in SequenceMatcher(None, lines, new, False).get_opcodes():
            if tag != "equal":
                edits.append((start, end, b"".join(new[first:last])))
    merged, done = [], 0
    for start, end, text in sorted(dict.fromkeys(edits), key=lambda edit: edit[:2]):
        if start < done:
            raise invalid(f"These proofs change the same lines of {path}. Take one at a time.")
        merged += [*lines[done:start], text]
        done = end
    return b"".join([*merged, *lines[done:]])
