"""Steps on the disk that must not be led astray by a link."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def is_real(folder: Path) -> bool:
    """Whether no part of its path is a link."""
    return os.path.realpath(folder) == str(folder)


@contextmanager
def opened(folder: Path) -> Iterator[int]:
    """For a lock, or as `dir_fd`, which spares each of many files the walk from the root."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
