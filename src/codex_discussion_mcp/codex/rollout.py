"""Codex's own record of a thread, for what it tells no client."""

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

_LOST_IMAGE = (b"image content omitted", b"could not read the local image")
# On Linux a path outside the scope does not exist at all.
_REFUSALS = (*(each.refusal for each in SYSTEMS), "No such file or directory")
_REFUSAL = "|".join(_REFUSALS)
_REFUSED = re.compile(
    rf"""([^:"\n]+): (?=(?i:{_REFUSAL}))|(?i:{_REFUSAL})[:,](?: \w+)? '([^'\n]+)'"""
)
_MESSAGE = re.compile(rb'"item":(\{"type":"(?:User|Agent)Message".*)')
_DECODER = json.JSONDecoder()


@dataclass(frozen=True)
class RolloutTail:
    """The part of a thread's file that is written from now on."""

    rollout: Path | None
    offset: int = 0

    @classmethod
    def of(cls, rollout: Path | None) -> Self:
        with suppress(OSError):
            return cls(rollout, rollout.stat().st_size if rollout else 0)
        return cls(rollout)

    def lost_an_image(self) -> bool:
        """Whether Codex swapped an image that it could not decode for a note to the model."""
        return any(sign in line for line in self.lines(b"<image name=") for sign in _LOST_IMAGE)

    def refused_paths(self) -> Iterator[str]:
        """The paths that commands were refused. Codex reports none that fails at once."""
        for line in self.lines(*(each[1:].encode() for each in _REFUSALS)):
            with suppress(*MALFORMED):
                output = json.loads(line)["payload"]["output"]
                parts = [output] if isinstance(output, str) else [p.get("text", "") for p in output]
                for text in re.split(r"\\n|\n", "\n".join(parts)):  # It may hold JSON in turn.
                    found = _REFUSED.findall(text[-500:]) if re.search(_REFUSAL, text, re.I) else []
                    yield from ("".join(groups).strip(" '") for groups in found)

    def lines(self, *signs: bytes) -> Iterator[bytes]:
        if self.rollout:
            with suppress(OSError), self.rollout.open("rb") as file:
                file.seek(self.offset)
                yield from (line for line in file if any(sign in line for sign in signs))


def messages_in(rollout: Path | None) -> Iterator[str]:
    """What the caller and the model said. Asking Codex for each thread's would take minutes."""
    if not rollout or rollout.suffix != ".jsonl":
        raise FileNotFoundError(rollout)
    data = rollout.read_bytes()
    for found in _MESSAGE.finditer(data):
        with suppress(*MALFORMED):
            message = _DECODER.raw_decode(found[1].decode())[0]
            first, *parts = (part.get("text", "") for part in message["content"])
            yield first
            yield from (p for p in parts if p.startswith("<file ") or not ATTACHED.match(p))
