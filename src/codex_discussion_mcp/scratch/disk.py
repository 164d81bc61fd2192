"""Steps on the disk that must not be led astray by a link."""

import os
import stat
from pathlib import Path


def is_real(folder: Path | str) -> bool:
    """Whether no part of its path is a link."""
    return os.path.realpath(folder) == str(folder)


def create(path: Path | str, mode: int, content: bytes) -> None:
    """A new file or link, with no more of `mode` than git keeps."""
    if stat.S_ISLNK(mode):
        os.symlink(content, path)
        return
    permissions = 0o755 if mode & stat.S_IXUSR else 0o644
    file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, permissions)
    try:
        while content:
            content = content[os.write(file, content) :]
    finally:
        os.close(file)
