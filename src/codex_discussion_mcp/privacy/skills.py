"""Finds a project's skills. With no environment of its own, Codex lists only the user's."""

import os
from collections import deque
from pathlib import Path

from codex_discussion_mcp.privacy.project import POLICY_FILE
from codex_discussion_mcp.privacy.read_access import ReadAccess
from codex_discussion_mcp.privacy.walks import walk

MAX_DEPTH = 7  # Codex looks six folders deep.


def project_skills(access: ReadAccess) -> list[str]:
    """The real path of each SKILL.md that Codex may offer in this project, also through a link."""
    folders = {path.parent for path in access.project_files.paths() if path.name == POLICY_FILE}
    homes = [folder / name / "skills" for folder in folders for name in (".agents", ".codex")]
    queue = deque((home, 1) for home in homes)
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
