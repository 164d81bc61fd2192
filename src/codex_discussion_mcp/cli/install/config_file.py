"""Changes one value in a JSON or TOML file of the user's, and no byte outside it.

Taking our entry out cannot tell whether the file, or its table, was there before. So `put` keeps a
receipt of how the result would differ from what it found: a few brackets and blanks, never a
setting. With it, `take_out` gives the file back to the byte.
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


class UnsafeError(Exception):
    """A file cannot be edited safely, so nothing was written. The message says why."""


class ConfigFile:
    """Our value lies at `table`.`key`. What `put` has made, `take_out` takes away again."""

    def __init__(self, path: Path) -> None:
        self._name = path
        self._path = Path(os.path.realpath(path))  # Or saving would replace a symlink.
        self._kind = TomlDocument if path.suffix == ".toml" else JsonDocument
        with self._explaining():
            if self._path.exists() and not self._path.is_file():
                raise ValueError("it is not a regular file")
            self._text = self._path.read_bytes().decode() if self._path.exists() else None
            self._data = self._kind(self._text or "").data()

    def get(self, *keys: str, kind: type[T]) -> T:
        """The table or list at these keys. A missing one comes as an empty one."""
        value = self._data
        for key in keys:
            if not isinstance(value, dict | None):
                break
            value = (value or {}).get(key)
        else:
            if value is None or isinstance(value, kind):
                return value or kind()
        cause = f"{'.'.join(keys)}, or what holds it, has an unexpected type"
        raise UnsafeError(f"{self._name} was left as it is: {cause}.")

    def put(self, table: str, key: str, value: Json | list[Any]) -> None:
        old = self.get(table, kind=dict).get(key)
        if value != old:
            with self._explaining():
                text = self._edited(self._text or "", table, key, value)
                self._save(text)
                if not old:
                    keep_receipt(self._path, self._text, self._edited(text, table, key, None))

    def take_out(self, table: str, key: str) -> None:
        with self._explaining():
            self._require_writable()
            text = as_found(self._path, self._edited(self._text or "", table, key, None))
            self._path.unlink() if text is None else self._save(text)

    def _edited(self, text: str, table: str, key: str, value: object) -> str:
        """The text with `table`.`key` set to `value`, or without that key if `value` is None."""
        document = self._kind(text)
        old = document.data()
        siblings = {name: v for name, v in (old.get(table) or {}).items() if name != key}
        wanted = old | {table: siblings | ({} if value is None else {key: value})}
        _update(document, (), old, wanted)
        # TOML has no table left where its only child was.
        if _canonical({table: {}} | self._kind(document.text).data()) != _canonical(wanted):
            raise ValueError("rewriting it would change other settings")
        return document.text

    def _require_writable(self) -> None:
        if self._path.exists() and not self._path.stat().st_mode & 0o200:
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
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, RecursionError) as error:
            cause = (
                f"it is not saved as UTF-8 ({error})" if isinstance(error, UnicodeError) else error
            )
            raise UnsafeError(f"{self._name} was left as it is: {cause}.") from None


def render(data: Json, suffix: str) -> str:
    if suffix == ".toml":
        return tomli_w.dumps(data)
    return json.dumps(data, ensure_ascii=False, indent=2) + "\n"


def _update(document: Document, keys: Keys, old: object, new: object) -> None:
    """Edits the document so that the value at `keys` becomes `new`.

    Value by value, since a table or a list that is replaced loses its comments.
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
        matcher = SequenceMatcher(None, list(map(repr, old)), list(map(repr, new)), autojunk=False)
        for _, start, end, first, last in reversed(matcher.get_opcodes()):
            both = min(end - start, last - first)
            for offset in range(both):
                _update(document, (*keys, start + offset), old[start + offset], new[first + offset])
            for index in reversed(range(start + both, end)):
                document.remove((*keys, index))
            for offset in range(both, last - first):
                document.insert((*keys, start + offset), new[first + offset])
    elif old != new:
        document.replace(keys, new)


def _canonical(data: object) -> str:
    return json.dumps(data, sort_keys=True, default=str)


def keep_receipt(path: Path, found: str | None, without_entry: str) -> None:
    """Notes how to get from the file without our entry to the file that we found.

    `found` is None for a file that was not there.
    """
    if found == without_entry:
        return
    splice = None
    if found is not None:
        head = shared_length(found, without_entry)
        tail = shared_length(found[head:][::-1], without_entry[head:][::-1])
        splice = [head, found[head : len(found) - tail], len(without_entry) - tail]
    with suppress(OSError):  # Without it, an empty table stays behind.
        state_folder().mkdir(parents=True, exist_ok=True)
        _receipt(path, without_entry).write_text(json.dumps(splice))


def as_found(path: Path, without_entry: str) -> str | None:
    """The text from before our entry, if the user has not changed the file since."""
    try:
        splice = json.loads(_receipt(path, without_entry).read_bytes())
        _receipt(path, without_entry).unlink()
    except (OSError, ValueError):
        return without_entry
    return splice and f"{without_entry[: splice[0]]}{splice[1]}{without_entry[splice[2] :]}"


def _receipt(path: Path, text: str) -> Path:
    return state_folder() / f"{hashlib.sha256(os.fsencode(path) + text.encode()).hexdigest()}.json"
