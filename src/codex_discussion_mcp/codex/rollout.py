"""Reads a thread's rollout: the JSON Lines file in which Codex records the conversation.

The file has facts that Codex reports to no client, and is much faster to search than the protocol.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from codex_discussion_mcp.codex.events import ATTACHED
from codex_discussion_mcp.util.system import SYSTEMS
from codex_discussion_mcp.util.wire import MALFORMED

_LOST_IMAGE_NOTES = (b"image content omitted", b"could not read the local image")
# The errors that a command gets for a file that the sandbox keeps from it. In the Linux sandbox, a
# path outside the readable folders does not exist at all.
_REFUSALS = (*(system.refusal for system in SYSTEMS), "No such file or directory")
_ANY_REFUSAL = "|".join(_REFUSALS)
# Captures the path before or after such an error. It matches `cat: .env: Permission denied`,
# `Permission denied: '.env'` and `permission denied, open '.env'`.
_REFUSED_PATH = re.compile(
    rf"""([^:"\n]+): (?=(?i:{_ANY_REFUSAL}))|(?i:{_ANY_REFUSAL})[:,](?: \w+)? '([^'\n]+)'"""
)
# Captures from a message's opening brace to the end of its line: `"item":{"type":"UserMessage"...`.
_MESSAGE = re.compile(rb'"item":(\{"type":"(?:User|Agent)Message".*)')
_DECODER = json.JSONDecoder()


@dataclass(frozen=True)
class RolloutTail:
    """The part of a rollout file that lies after `offset`."""

    rollout: Path | None
    offset: int = 0

    @classmethod
    def of(cls, rollout: Path | None) -> Self:
        """Return the tail that begins at the file's current end."""
        if rollout:
            with suppress(OSError):
                return cls(rollout, rollout.stat().st_size)
        return cls(rollout)

    def lost_an_image(self) -> bool:
        """Return whether Codex replaced an image that it could not read by a note to the model."""
        for line in self.lines(b"<image name="):
            if any(note in line for note in _LOST_IMAGE_NOTES):
                return True
        return False

    def refused_paths(self) -> Iterator[str]:
        """Yield the paths that commands could not open, according to their output.

        Codex sends no event for a command that a denial ends at once, so only the rollout has that
        command's output.
        """
        # Without its first letter, an error is found whether or not it begins with a capital.
        needles = [refusal[1:].encode() for refusal in _REFUSALS]
        for line in self.lines(*needles):
            with suppress(*MALFORMED):
                output = json.loads(line)["payload"]["output"]
                if not isinstance(output, str):
                    output = "\n".join(part.get("text", "") for part in output)
                yield from _refused_paths_in(output)

    def lines(self, *needles: bytes) -> Iterator[bytes]:
        """Yield the lines that contain any of `needles`. An unreadable file has no lines."""
        if not self.rollout:
            return
        with suppress(OSError), self.rollout.open("rb") as file:
            file.seek(self.offset)
            for line in file:
                if any(needle in line for needle in needles):
                    yield line


def _refused_paths_in(output: str) -> Iterator[str]:
    # The output may itself be JSON, in which a line ends with a backslash and an "n".
    for line in re.split(r"\\n|\n", output):
        if re.search(_ANY_REFUSAL, line, re.IGNORECASE):
            for path_before, path_after in _REFUSED_PATH.findall(line[-500:]):
                path = path_before or path_after
                yield path.strip(" '")


def messages_in(rollout: Path | None) -> Iterator[str]:
    """Yield the text of the user's and the model's messages.

    A search reads the messages here, because asking Codex for those of every thread would take
    minutes. Raise OSError if the file is missing, or is compressed (`.jsonl.zst`).
    """
    if not rollout or rollout.suffix != ".jsonl":
        raise FileNotFoundError(rollout)
    data = rollout.read_bytes()
    for match in _MESSAGE.finditer(data):
        with suppress(*MALFORMED):
            message, _ = _DECODER.raw_decode(match[1].decode())
            first, *further_parts = (part.get("text", "") for part in message["content"])
            yield first
            for part in further_parts:
                # Of the parts that we attach to a message, only the user's files count.
                if part.startswith("<file ") or not ATTACHED.match(part):
                    yield part
