"""Atomic writes and short content hashes.

The hooks load this module at each of an agent's tool calls, so keep its imports light.
"""

import hashlib
import os
from pathlib import Path


def write_atomically(
    path: Path, content: bytes, *, mode: int | None = 0o600, is_durable: bool = False
) -> None:
    """Replace a file in one step, so that neither a reader nor a crash finds it half written.

    With `mode=None` the umask decides the permissions. With `is_durable` the content is flushed to
    disk before the rename, so that a power cut cannot leave a partial file either.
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
    """Return a hash of 24 hexadecimal digits. Some results are stored, so never change the hash."""
    if isinstance(content, str):
        content = content.encode(errors="surrogateescape")
    return hashlib.sha256(content).hexdigest()[:24]
