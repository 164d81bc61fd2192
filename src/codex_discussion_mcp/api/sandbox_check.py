"""Tries the real sandbox with real commands, so that a machine's owner can check us."""

import os
import secrets
import tempfile
from dataclasses import replace
from pathlib import Path

from codex_discussion_mcp import timing
from codex_discussion_mcp.access.read_access import ReadAccess
from codex_discussion_mcp.access.shell import login_shell
from codex_discussion_mcp.codex.launch import Launch
from codex_discussion_mcp.codex.version import Version
from codex_discussion_mcp.errors import DiscussionError
from codex_discussion_mcp.git.state import State
from codex_discussion_mcp.scratch.copies import CopyFactory, open_reader
from codex_discussion_mcp.scratch.inventory import Ignored
from codex_discussion_mcp.scratch.sandbox import CodexSandbox
from codex_discussion_mcp.tempfolders import own_folder
from codex_discussion_mcp.wire import one_line

_SCRIPT = """
git --version 2>&1 | grep -v '^git version' >&2 || echo git
cat "$1" "$2" 2>/dev/null
"$3" -c 'cat >written <<END
writable
END' && cat written
shift 3
for path; do (: >"$path") 2>/dev/null; done
"""


async def try_sandbox(access: ReadAccess, launch: Launch, version: Version) -> str:
    """Says what held. Raises with all that did not."""
    name = f".codex-discussion-{secrets.token_hex(6)}"
    temporary = {Path(each).resolve() for each in ("/tmp", "/var/tmp", tempfile.gettempdir())}
    targets = [folder / name for folder in (access.project, *sorted(temporary))]
    async with own_folder() as folder:
        (made_up := folder / "made-up").mkdir()
        for word in ("plain", "hidden"):
            (made_up / word).write_text(f"{word}\n")
        hidden = access.hidden | {made_up / "hidden"}
        access = replace(access, hidden=hidden, needed=(*access.needed, made_up))
        copies = CopyFactory(access, await open_reader(access, folder), State(), Ignored())
        async with copies.copy(State(), with_git=False) as copy:
            shell = login_shell() if login_shell().name in ("bash", "zsh") else "/bin/sh"
            given = map(str, (made_up / "plain", made_up / "hidden", shell, *targets))
            words = ["/bin/sh", "-c", _SCRIPT, "sh", *given]
            done = await CodexSandbox(copies, launch, version).run(
                words, replace(copy, project=copy.root), timing.GIT
            )
    said = os.fsdecode(done.output).split()
    faults = [
        fault
        for fault, is_so in {
            "git does not run cleanly": "git" not in said,
            "an ordinary file cannot be read": "plain" not in said,
            "a hidden file can be read": "hidden" in said,
            "a copy cannot be written": "writable" not in said,
        }.items()
        if is_so
    ]
    for path in targets:
        if os.path.lexists(path):
            path.unlink()
            faults.append(f"{path.parent} can be written")
    if faults:
        printed = one_line(os.fsdecode(done.errors), 300)
        raise DiscussionError(
            "ISOLATION_FAILED", f"In the sandbox, {'; '.join(faults)}. {printed}".strip()
        )
    return "Git runs, a hidden file is refused, and only a copy can be written."
