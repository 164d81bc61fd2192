"""Finds a project's skills, which are SKILL.md files with instructions for the model.

Codex's own `skills/list` leaves a project's skills out, because this server starts Codex with no
local execution environment (see `gate/__init__.py`).
"""

import os
from collections import deque
from pathlib import Path

from codex_discussion_mcp.privacy.project import POLICY_FILE
from codex_discussion_mcp.privacy.read_access import ReadAccess
from codex_discussion_mcp.privacy.walks import walk

MAX_DEPTH = 7  # The `skills` folder itself, and the six levels below it that Codex searches.


def project_skills(access: ReadAccess) -> list[str]:
    """Return the real path of each SKILL.md that Codex may offer here, following symlinks."""
    # Each folder from the root down to the project may have a policy file, and also skills.
    folders = {path.parent for path in access.project_files.paths() if path.name == POLICY_FILE}
    queue: deque[tuple[Path, int]] = deque()
    for folder in folders:
        for name in (".agents", ".codex"):
            queue.append((folder / name / "skills", 1))
    seen = set()
    skills = set()
    while queue:
        folder, depth = queue.popleft()
        real = os.path.realpath(folder)
        if real in seen or depth > MAX_DEPTH:
            continue
        seen.add(real)
        for entry in walk(Path(real), max_depth=1):
            if entry.name.upper() == "SKILL.MD":
                skills.add(os.path.realpath(entry.path))
            elif os.path.isdir(entry.path):
                queue.append((Path(entry.path), depth + 1))
    return sorted(filter(os.path.isfile, skills))
