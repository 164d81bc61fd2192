"""`patch`: prints a patch from a discussion, for `git apply`.

The patch is either the test and the fix of findings' proofs, or the edits that Codex made to its
copy of the project during `ask --scratch`.
"""

import os
import sys
from argparse import Namespace
from functools import partial
from pathlib import Path

from codex_discussion_mcp.cli import terminal
from codex_discussion_mcp.git.combining import combined
from codex_discussion_mcp.git.layout import root_of
from codex_discussion_mcp.util.settings import Settings
from codex_discussion_mcp.util.wire import as_utf8

# In a subfolder, a plain `git apply` silently skips the files outside that folder.
_APPLY_AT_ROOT = 'git -C "$(git rev-parse --show-toplevel)" apply'


def main(settings: Settings, arguments: Namespace) -> int:
    async def show(session: terminal.Terminal) -> int:
        request = await session.one_discussion(arguments.id)
        turn_id = arguments.turn
        if turn_id:
            turn_id = turn_id.strip().lower()
        finding_ids = [finding_id.upper() for finding_id in arguments.findings]
        if not finding_ids:
            finding_ids = [""]  # An empty id asks for the latest patch, or a review's only proof.
        patches = {}
        for finding_id in dict.fromkeys(finding_ids):
            patch = await session.api.patch(request, finding_id, arguments.part, turn_id)
            patches[finding_id] = patch

        root = root_of(Path.cwd())
        texts = {finding_id: patch.text for finding_id, patch in patches.items()}
        if len(texts) > 1:
            text = await combined(texts, root_of(settings.folder()) or settings.folder())
        else:
            (text,) = texts.values()
        if sys.stdout.isatty():
            from codex_discussion_mcp.cli.output.console import diff, page

            session.after_shutdown.append(partial(page, [diff(as_utf8(text))]))
        else:
            # The lines around an edit may be in any encoding, and `git apply` compares bytes.
            sys.stdout.buffer.write(os.fsencode(text.removesuffix("\n") + "\n"))
            sys.stdout.buffer.flush()
        for patch in patches.values():
            for warning in patch.warnings:
                terminal.tell(f"Warning: {warning}")
        if root not in (None, Path.cwd()):
            terminal.tell(
                "In this subfolder, `git apply` silently skips the files outside it. "
                f"Use: {_APPLY_AT_ROOT}"
            )
        return 0

    return terminal.run(settings, show)
