"""One run of a proof's command, in a copy of its own. The diffs are applied inside the sandbox."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass

from codex_discussion_mcp import timing
from codex_discussion_mcp.errors import DiscussionError, reportable
from codex_discussion_mcp.git.state import State
from codex_discussion_mcp.proofs.outputs import plain
from codex_discussion_mcp.scratch.copies import without_copies
from codex_discussion_mcp.scratch.namespace import Namespace
from codex_discussion_mcp.scratch.sandbox import CodexSandbox
from codex_discussion_mcp.tempfolders import watching_disk
from codex_discussion_mcp.wire import one_line

OUTPUT_CHARACTERS = 2000
_NOT_RUN = (126, 127)
# A second try needs less context. The last is for a test that is there already.
_SCRIPT = """
git=$1 root=$2 diffs=$3 shell=$4 command=$5
for name in test fix; do
  for diff in "$diffs/$name"-*; do
    [ -e "$diff" ] || continue
    apply() { "$git" -C "$root" -c core.autocrlf=false apply --whitespace=nowarn "$@" "$diff"; }
    { [ -n "$6" ] && apply --reverse --check 2>/dev/null; } || apply 2>"$diffs/said" ||
      apply --reverse --check 2>/dev/null || apply -C1 2>/dev/null ||
      { cat "$diffs/said" >&2; echo "$name"; exit; }
  done
done
rm -rf "$diffs"
exec "$shell" -c "$command" >&2
"""


class InconclusiveError(Exception):
    def __init__(self, reason: str, output: str = "") -> None:
        self.reason, self.output = reason, output[-OUTPUT_CHARACTERS:]


@dataclass(frozen=True)
class Run:
    status: int
    printed: str  # Its last 16 KB.

    @property
    def passed(self) -> bool:
        return self.status == 0

    @property
    def output(self) -> str:
        return self.printed[-OUTPUT_CHARACTERS:]


async def run_proof(
    sandbox: Namespace | CodexSandbox,
    state: State,
    command: str,
    test: Sequence[str],
    fix: Sequence[str] = (),
    *,
    may_have_test: bool = False,
) -> Run:
    """Raises InconclusiveError unless the command ran to its end."""
    if not command.strip() or "\0" in command:
        raise InconclusiveError("The command is empty, or has a NUL.")
    path = sandbox.copies.access.variables["PATH"]
    git, shell = (
        shutil.which("git", path=path) or "git",
        shutil.which("bash", path=path) or "/bin/sh",
    )
    try:
        async with sandbox.copy(state) as copy, watching_disk(copy.folder):
            root = sandbox.seen_root(copy)
            (diffs := copy.root / ".git/diffs").mkdir()
            for name, texts in {"test": test, "fix": fix}.items():
                for number, text in enumerate(texts):
                    (diffs / f"{name}-{number:05}").write_bytes(text.encode())
            # Codex may have spelled out the path of the copy in which it tried the command.
            command = without_copies(command, "project", str(root))
            command = without_copies(command, "tmp", copy.variables["TMPDIR"])
            arguments = [
                git,
                str(root),
                f"{root}/.git/diffs",
                shell,
                command,
                "1" if may_have_test else "",
            ]
            done = await sandbox.run(
                ["/bin/sh", "-c", _SCRIPT, "sh", *arguments], copy, timing.REPLAY
            )
    except (OSError, DiscussionError) as error:
        raise InconclusiveError(reportable(error).message) from None
    printed = plain(done.errors.decode(errors="replace")).replace(f"{root}/", "")
    if name := os.fsdecode(done.output).strip():
        raise InconclusiveError(f"The {name} does not apply: {one_line(printed, 300)}")
    if done.exceeded:
        raise InconclusiveError(done.exceeded, printed)
    if done.status is None:
        raise InconclusiveError(
            f"The command timed out after {timing.REPLAY} s. Run fewer tests.", printed
        )
    if done.status in _NOT_RUN:
        raise InconclusiveError(
            "A program of the command was not found, or cannot be run.", printed
        )
    return Run(done.status, printed)
