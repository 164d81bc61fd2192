"""A record of what a round reviewed, so that a later round can tell what has changed since."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Baseline:
    """The text of a reviewed plan, or the files of a reviewed change.

    To save space, the files are stored as a commit and their differences from that commit.
    """

    plan: str | None = None
    commit: str | None = None
    files: bytes = b""  # The entries that differ from `commit`, encoded by `git/saved.py`.
    pack: bytes = b""  # A git pack with their content, which the repository may not have.
