"""The policy and rules that one turn has fixed for the later turns of its discussion."""

from codex_discussion_mcp.access.policy import Line
from codex_discussion_mcp.codex.values import Value

TERMS = "terms"  # The name of a turn's fact.


class Terms(Value):
    """They hold whatever the files on disk say by then, which may be a stranger's.

    Stored in users' records: a field may be added, with a default, but never changed.
    """

    lines: list[Line] = []  # Beside those of the policy on disk.
    rules: str = ""  # In place of the AGENTS.md files on disk.
    skills_off: list[str] = []
    distrusts_config: bool = False  # Even with --trust-project-config.
