"""Writes a file in one step, and makes short names from content. The hooks need it to load fast."""

import hashlib
import os
from pathlib import Path


def write_atomically(
    path: Path, content: bytes, *, mode: int | None = 0o600, is_durable: bool = False
) -> None:
    """Replaces a file so that a reader, or a kill, never meets half of it.

    `mode` None leaves the permissions to the umask. `is_durable` also outlasts a power cut.
    """
    draft = path.with_name(f".{os.urandom(8).hex()}.part")
    try:
        with open(draft, "xb") as file:
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            file.write(content)
            if is_durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def short_digest(content: str | bytes) -> str:
    """24 hexadecimal digits that stand for this content. Some are stored, so keep the method."""
    if isinstance(content, str):
        content = content.encode(errors="surrogateescape")
    return hashlib.sha256(content).hexdigest()[:24]
