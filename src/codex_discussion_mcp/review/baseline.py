"""What a round saw, kept so that a further round can tell what has changed since."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Baseline:
    """A plan's text, or the reviewed state as a commit and the files that differed from it."""

    plan: str | None = None
    commit: str | None = None
    files: bytes = b""  # As `git/saved.py` writes them.
    pack: bytes = b""  # A git pack of the files' content that the repository may not keep.
