"""Reads the passwords and tokens in hidden files, so that they can be masked in any other text."""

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

# The limit for a file that is named like a secret, as `.env` is.
MAX_SECRET_FILE_BYTES = 16 * 2**20
# The limit for other hidden files is lower, since the user may hide any amount of plain data.
MAX_OTHER_FILE_BYTES = 2**16
MAX_ENTRIES_IN_A_FOLDER = 200
_TEMPLATES = (".env.example", ".env.sample", ".env.template", ".env.dist")


def max_read_bytes(path: str) -> int:
    """Return the size above which this hidden file is not searched for secret values."""
    return MAX_SECRET_FILE_BYTES if is_secret_path(path) else MAX_OTHER_FILE_BYTES


def values_in(content: bytes) -> set[str]:
    """Return the secret values in a file's content. A binary file has none."""
    if is_binary(content[:SNIFFED_BYTES]):
        return set()
    return secret_values(file_text(content))


def values_in_files(paths: Iterable[Path]) -> set[str]:
    """Return the secret values in these files. Of a folder, only the first entries are read."""
    values: set[str] = set()
    for path in _with_folder_entries(paths):
        values |= _values_in_file(path)
    return values


def template_values(folders: Iterable[Path]) -> set[str]:
    """Return the values in these folders' templates, such as `.env.example`.

    People copy a template to make their `.env`, so a value that is in both is no secret.
    """
    templates = []
    for folder in folders:
        templates += [folder / name for name in _TEMPLATES]
    return values_in_files(filter(os.path.isfile, templates))


def _with_folder_entries(paths: Iterable[Path]) -> Iterator[str]:
    """Yield each path, and for a folder also the first entries below it."""
    prompting = prompting_folders()
    for path in paths:
        yield str(path)
        if str(path) not in prompting and os.path.isdir(path):
            for entry in itertools.islice(walk(path), MAX_ENTRIES_IN_A_FOLDER):
                yield entry.path


def _values_in_file(path: str) -> frozenset[str]:
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        status = os.lstat(path)
        if stat.S_ISREG(status.st_mode) and status.st_size <= max_read_bytes(path):
            return _read_values(path, status.st_size, status.st_ctime_ns)
    return frozenset()


@lru_cache(maxsize=100_000)
def _read_values(path: str, size: int, changed_at: int) -> frozenset[str]:
    """Return a file's secret values. `size` and `changed_at` are only for the cache key."""
    with open(path, "rb", opener=open_plainly) as file:
        return frozenset(values_in(file.read(MAX_SECRET_FILE_BYTES)))
