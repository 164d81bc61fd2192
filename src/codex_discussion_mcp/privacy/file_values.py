"""Reads the secret values out of hidden files, for the masker."""

import itertools
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from codex_discussion_mcp.masking.values import secret_values
from codex_discussion_mcp.privacy.walks import prompting_folders, walk
from codex_discussion_mcp.util.paths import open_plainly
from codex_discussion_mcp.util.secret_names import is_secret_path
from codex_discussion_mcp.util.wire import SNIFFED_BYTES, file_text, is_binary

MAX_SECRET_FILE_BYTES = 16 * 2**20
# The user may also hide data, of any amount. So less is read of what has no secret's name.
MAX_OTHER_FILE_BYTES = 2**16
MAX_ENTRIES_IN_A_FOLDER = 200
_TEMPLATES = (".env.example", ".env.sample", ".env.template", ".env.dist")


def max_read_bytes(path: str) -> int:
    """The size up to which a hidden file is read for its values."""
    return MAX_SECRET_FILE_BYTES if is_secret_path(path) else MAX_OTHER_FILE_BYTES


def values_in(content: bytes) -> set[str]:
    if is_binary(content[:SNIFFED_BYTES]):
        return set()
    return secret_values(file_text(content))


def values_in_files(paths: Iterable[Path]) -> set[str]:
    """The secret values in these files, and in the first files of these folders."""
    values: set[str] = set()
    for path in _files_of(paths):
        values |= _values_in_file(path)
    return values


def sample_values(folders: Iterable[Path]) -> set[str]:
    """The values in these folders' templates. People copy them, so they are no secrets."""
    templates = (folder / name for folder in folders for name in _TEMPLATES)
    return values_in_files(filter(os.path.isfile, templates))


def _files_of(paths: Iterable[Path]) -> Iterator[str]:
    closed = prompting_folders()
    for path in paths:
        yield str(path)
        if str(path) not in closed and os.path.isdir(path):
            yield from (e.path for e in itertools.islice(walk(path), MAX_ENTRIES_IN_A_FOLDER))


def _values_in_file(path: str) -> frozenset[str]:
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        status = os.lstat(path)
        if stat.S_ISREG(status.st_mode) and status.st_size <= max_read_bytes(path):
            return _read(path, status.st_size, status.st_ctime_ns)
    return frozenset()


@lru_cache(maxsize=100_000)
def _read(path: str, size: int, changed_at: int) -> frozenset[str]:
    """The size and the time are for the cache."""
    with open(path, "rb", opener=open_plainly) as file:
        return frozenset(values_in(file.read(MAX_SECRET_FILE_BYTES)))
