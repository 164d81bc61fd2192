"""The rules under which a change is reviewed. They come from before it: it may not set its own."""

import os
from dataclasses import replace
from pathlib import Path

from codex_discussion_mcp.access.project_rules import candidates, project_rules
from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.discussion.setup import Setup
from codex_discussion_mcp.review.snapshot import Snapshot, content_in


async def setup_for(snapshot: Snapshot, setup: Setup, codex: Codex) -> tuple[Setup, list[str]]:
    """The thread's set-up for this review, and warnings."""
    access, config, warnings = snapshot.access, setup.config, []
    before: dict[Path, bytes | None] = {}
    for path in (path for names in candidates(config, access.project) for path in names):
        if not path.is_relative_to(access.root):
            continue
        name = str(path.relative_to(access.root))
        if name in snapshot.old.files or name in snapshot.new.files:
            old, new = [
                await content_in(state, snapshot.store, name, access)
                for state in (snapshot.old, snapshot.new)
            ]
            if old != new or snapshot.differs(name):
                warnings.append(f"The change edits {name}. Codex got the rules from before it.")
            elif old is None:  # It is hidden, or a link out of the repository.
                continue
            before[path] = old
        elif os.path.lexists(path) and not await _is_ignored(snapshot, name):
            before[path] = None  # It is later than the change. An ignored one is the user's own.
    folders = (
        f for f in (access.project, *access.project.parents) if f.is_relative_to(access.root)
    )
    for name in (str((f / ".codex/config.toml").relative_to(access.root)) for f in folders):
        if snapshot.differs(name):
            warnings.append(f"The change edits {name}, so its instructions were left out.")
            config = config.but(
                developer_instructions=(await codex.config()).developer_instructions
            )
    rules = project_rules(config, access, before)
    return replace(setup, access=access, config=config, rules=rules), [*warnings, *rules.warnings]


async def _is_ignored(snapshot: Snapshot, name: str) -> bool:
    return (await snapshot.git.run("check-ignore", "--quiet", f"./{name}")).status == 0
