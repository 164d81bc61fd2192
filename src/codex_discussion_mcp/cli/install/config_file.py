"""Changes one value in a user's JSON or TOML file, and no byte outside that value.

Removing our entry should restore the original file exactly. But the edited file does not show
whether the file, or the table around the entry, existed before. `put` therefore saves a *receipt*
in our state folder: the difference between the original and what a plain removal would leave.
That is a few brackets and spaces, never a setting. `take_out` applies the receipt.
"""

import errno
import hashlib
import json
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any, TypeVar

import tomli_w

from codex_discussion_mcp.cli.install.jsonc import JsonDocument, Keys
from codex_discussion_mcp.cli.install.toml import TomlDocument
from codex_discussion_mcp.util.files import write_atomically
from codex_discussion_mcp.util.paths import state_folder
from codex_discussion_mcp.util.wire import Json, shared_length

T = TypeVar("T", dict[str, Any], list[Any])
Document = JsonDocument | TomlDocument


class UnsafeEditError(Exception):
    """A file cannot be edited safely, so nothing was written. The message says why."""


class ConfigFile:
    """A JSON or TOML file as it was when this object was made. A missing file counts as empty.

    Make a new object after each edit. Any failure to read or write raises UnsafeEditError.
    """

    def __init__(self, path: Path) -> None:
        self._shown_path = path
        # Symlinks are resolved, because an atomic write would replace the link with a file.
        self._path = Path(os.path.realpath(path))
        self._document_class = TomlDocument if path.suffix == ".toml" else JsonDocument
        with self._as_unsafe_error():
            if self._path.exists() and not self._path.is_file():
                raise ValueError("it is not a regular file")
            self._text = self._path.read_bytes().decode() if self._path.exists() else None
            self._data = self._document_class(self._text or "").data()

    def get(self, *keys: str, kind: type[T]) -> T:
        """Return the dict or list at these nested keys, or an empty one if it is missing."""
        value = self._data
        for key in keys:
            if value is None:
                break
            if not isinstance(value, dict):
                raise self._wrong_type(keys)
            value = value.get(key)
        if value is not None and not isinstance(value, kind):
            raise self._wrong_type(keys)
        return value or kind()

    def put(self, table: str, key: str, value: Json | list[Any]) -> None:
        """Set `table`.`key` to `value`, and save the file if that changes it."""
        old = self.get(table, kind=dict).get(key)
        if value == old:
            return
        with self._as_unsafe_error():
            text = self._edited(self._text or "", table, key, value)
            self._save(text)
            if not old:
                without_entry = self._edited(text, table, key, None)
                _save_receipt(self._path, self._text, without_entry)

    def take_out(self, table: str, key: str) -> None:
        """Remove `table`.`key`. Delete the file if `put` created it and nothing else was added."""
        with self._as_unsafe_error():
            self._require_writable()
            without_entry = self._edited(self._text or "", table, key, None)
            text = _apply_receipt(self._path, without_entry)
            if text is None:
                self._path.unlink()
            else:
                self._save(text)

    def _wrong_type(self, keys: tuple[str, ...]) -> UnsafeEditError:
        cause = f"{'.'.join(keys)}, or a key above it, has an unexpected type"
        return UnsafeEditError(f"{self._shown_path} was left as it is: {cause}.")

    def _edited(self, text: str, table: str, key: str, value: object) -> str:
        """Return the text with `table`.`key` set to `value`, or removed if `value` is None.

        The result is parsed again. Raise ValueError if anything else in it has changed.
        """
        document = self._document_class(text)
        old = document.data()
        old_table = old.get(table) or {}
        new_table = {name: item for name, item in old_table.items() if name != key}
        if value is not None:
            new_table[key] = value
        wanted = old | {table: new_table}
        _update(document, (), old, wanted)

        # In TOML, removing [table.key] also removes the table if that was its only child.
        actual = {table: {}} | self._document_class(document.text).data()
        if _canonical(actual) != _canonical(wanted):
            raise ValueError("rewriting it would change other settings")
        return document.text

    def _require_writable(self) -> None:
        if self._path.exists() and not self._path.stat().st_mode & stat.S_IWUSR:
            raise ValueError("it is read-only")

    def _save(self, text: str) -> None:
        self._require_writable()
        self._path.parent.mkdir(parents=True, exist_ok=True)
        mode = stat.S_IMODE(self._path.stat().st_mode) if self._path.exists() else None
        try:
            write_atomically(self._path, text.encode(), mode=mode, is_durable=True)
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
            # A file that is a bind mount, as in a container, cannot be replaced.
            self._path.write_bytes(text.encode())

    @contextmanager
    def _as_unsafe_error(self) -> Iterator[None]:
        """Turn a failure to read, parse or write into an UnsafeEditError that names the file."""
        try:
            yield
        except (OSError, ValueError, RecursionError) as error:
            cause = str(error)
            if isinstance(error, UnicodeError):
                cause = f"it is not saved as UTF-8 ({error})"
            raise UnsafeEditError(f"{self._shown_path} was left as it is: {cause}.") from None


def render(data: Json, suffix: str) -> str:
    """Return the data as the text of a file with this suffix: TOML for ".toml", and else JSON."""
    if suffix == ".toml":
        return tomli_w.dumps(data)
    return json.dumps(data, ensure_ascii=False, indent=2) + "\n"


def _update(document: Document, keys: Keys, old: object, new: object) -> None:
    """Edit the document so that the value at `keys` changes from `old` to `new`.

    Tables and lists are edited item by item, since replacing one whole would lose its comments.
    """
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old.keys() - new.keys():
            document.remove((*keys, key))
        for key, value in new.items():
            if key not in old:
                document.insert((*keys, key), value)
            elif old[key] is not value:
                _update(document, (*keys, key), old[key], value)
    elif isinstance(old, list) and isinstance(new, list):
        _update_list(document, keys, old, new)
    elif old != new:
        document.replace(keys, new)


def _update_list(document: Document, keys: Keys, old: list[Any], new: list[Any]) -> None:
    """Edit the list at `keys` from `old` to `new`, leaving the items that they share in place."""
    # SequenceMatcher needs hashable items, so it compares their reprs.
    matcher = SequenceMatcher(None, list(map(repr, old)), list(map(repr, new)), autojunk=False)
    # Working from the end keeps the indexes of the earlier items valid.
    for _, old_start, old_end, new_start, new_end in reversed(matcher.get_opcodes()):
        paired = min(old_end - old_start, new_end - new_start)
        for offset in range(paired):
            index = old_start + offset
            _update(document, (*keys, index), old[index], new[new_start + offset])
        for index in reversed(range(old_start + paired, old_end)):
            document.remove((*keys, index))
        for offset in range(paired, new_end - new_start):
            document.insert((*keys, old_start + offset), new[new_start + offset])


def _canonical(data: object) -> str:
    """Return a text for comparing parsed data, in which the order of keys does not matter."""
    return json.dumps(data, sort_keys=True, default=str)


def _save_receipt(path: Path, original: str | None, without_entry: str) -> None:
    """Record how to turn `without_entry` back into the `original` text of the file.

    The receipt is `[start, text, end]`, which means "replace `without_entry[start:end]` with
    `text`". If the file did not exist, both `original` and the receipt are None.
    """
    if original == without_entry:
        return
    splice = None
    if original is not None:
        prefix_length = shared_length(original, without_entry)
        original_rest = original[prefix_length:]
        edited_rest = without_entry[prefix_length:]
        suffix_length = shared_length(original_rest[::-1], edited_rest[::-1])
        replacement = original[prefix_length : len(original) - suffix_length]
        splice = [prefix_length, replacement, len(without_entry) - suffix_length]
    with suppress(OSError):  # Without a receipt, uninstalling only leaves an empty table behind.
        state_folder().mkdir(parents=True, exist_ok=True)
        _receipt_path(path, without_entry).write_text(json.dumps(splice))


def _apply_receipt(path: Path, without_entry: str) -> str | None:
    """Return the file's original text, or None if it did not exist, and delete the receipt.

    If no receipt fits, as when the user has edited the file since, return `without_entry`.
    """
    try:
        splice = json.loads(_receipt_path(path, without_entry).read_bytes())
        _receipt_path(path, without_entry).unlink()
    except (OSError, ValueError):
        return without_entry
    if splice is None:
        return None
    start, replacement, end = splice
    return f"{without_entry[:start]}{replacement}{without_entry[end:]}"


def _receipt_path(path: Path, text: str) -> Path:
    """Return the receipt's path. Its name hashes `text`, so it fits only that exact content."""
    digest = hashlib.sha256(os.fsencode(path) + text.encode()).hexdigest()
    return state_folder() / f"{digest}.json"
