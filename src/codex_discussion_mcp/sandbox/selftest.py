"""Runs real commands in Codex's sandbox, so that `doctor` can show whether it works here."""

import os
import secrets
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from codex_discussion_mcp.git.state import State
from codex_discussion_mcp.privacy.environment import login_shell
from codex_discussion_mcp.sandbox.opening import SandboxOpener
from codex_discussion_mcp.supervisor.program import run_program
from codex_discussion_mcp.supervisor.tempfolders import own_folder
from codex_discussion_mcp.util import timing
from codex_discussion_mcp.util.conditions import together
from codex_discussion_mcp.util.ecosystems import OFFLINE, PROGRAMS
from codex_discussion_mcp.util.errors import DiscussionError
from codex_discussion_mcp.util.system import is_in_system
from codex_discussion_mcp.util.wire import one_line

# The arguments are a readable file, a hidden file, a shell, and paths that must not be writable.
# The script prints "git" if `git --version` prints no error, then the content of each file that it
# can read, then "writable" if that shell can write a here-document. Last, it tries to create each
# path.
_SCRIPT = """
git --version 2>&1 | grep -v '^git version' >&2 || echo git
cat "$1" "$2" 2>/dev/null
"$3" -c 'cat >written <<END
writable
END' && cat written
shift 3
for path; do (: >"$path") 2>/dev/null; done
"""


async def try_sandbox(opener: SandboxOpener) -> str:
    """Run the sandbox checks. Return a summary, or raise ISOLATION_FAILED with each failure."""
    access = opener.access
    name = f".codex-discussion-{secrets.token_hex(6)}"
    temporary = {Path(path).resolve() for path in ("/tmp", "/var/tmp", tempfile.gettempdir())}
    unwritable = [folder / name for folder in (access.project, *sorted(temporary))]
    async with own_folder() as folder:
        samples = folder / "made-up"
        samples.mkdir()
        for word in ("plain", "hidden"):
            (samples / word).write_text(f"{word}\n")
        hidden = access.hidden | {samples / "hidden"}
        access = replace(access, hidden=hidden, needed=(*access.needed, samples))
        sandbox = await replace(opener, access=access).for_a_trial(folder)
        async with sandbox.copies.copy(State(), with_git=False) as copy:
            shell = login_shell() if login_shell().name in ("bash", "zsh") else "/bin/sh"
            arguments = map(str, (samples / "plain", samples / "hidden", shell, *unwritable))
            words = ["/bin/sh", "-c", _SCRIPT, "sh", *arguments]
            done = await sandbox.run(words, replace(copy, project=copy.root), timing.GIT)
    output = os.fsdecode(done.output).split()
    faults = []
    if "git" not in output:
        faults.append("`git --version` prints an error")
    if "plain" not in output:
        faults.append("an ordinary file cannot be read")
    if "hidden" in output:
        faults.append("a hidden file can be read")
    if "writable" not in output:
        faults.append("a temporary copy of the project cannot be written")
    for path in unwritable:
        if os.path.lexists(path):
            path.unlink()
            faults.append(f"{path.parent} can be written")
    if faults:
        printed = one_line(os.fsdecode(done.errors), 300)
        raise DiscussionError(
            "ISOLATION_FAILED",
            f"Codex's sandbox failed a self-test: {'; '.join(faults)}. {printed}".strip(),
        )
    return "In the sandbox, git runs, a hidden file cannot be read, and your project is read-only."


async def try_tools(opener: SandboxOpener) -> tuple[list[str], dict[str, str]]:
    """Check that the tools which the user has installed, such as node, start in the sandbox.

    Return the names of those that start, and the output of each that starts only outside it.
    """
    access = opener.access
    started: list[str] = []
    failures: dict[str, str] = {}

    async def try_one(words: list[str]) -> None:
        program = shutil.which(words[0], path=access.variables["PATH"])
        if not program or is_in_system(Path(os.path.realpath(program))):
            return
        async with sandbox.copies.copy(State(), with_git=False) as copy:
            copy = replace(copy, project=copy.root)
            inside = await sandbox.run([program, *words[1:]], copy, timing.TOOL_START)
        if inside.status == 0:
            started.append(words[0])
            return
        outside = await run_program(
            ["/bin/sh", "-c", '"$@"', "sh", program, *words[1:]],
            cwd=Path("/"),
            env=access.variables | OFFLINE,
            seconds=timing.TOOL_START,
        )
        if outside.status == 0:
            failures[words[0]] = one_line(os.fsdecode(inside.errors or inside.output), 200)

    async with own_folder() as folder:
        sandbox = await opener.for_a_trial(folder)
        await together(*(try_one(command.split()) for command in PROGRAMS))
    return sorted(started), dict(sorted(failures.items()))
