"""Changes one value in a JSON or TOML file of the user's, and loses nothing else."""

import json
import os
import re
import shutil
import tempfile
import tomllib
from decimal import Decimal
from pathlib import Path
from typing import Any, TypeVar

import tomlkit
from tomlkit.items import InlineTable

from codex_discussion_mcp.wire import Json

T = TypeVar("T", dict[str, Any], list[Any])


class UnsafeError(Exception):
    """Nothing was written. The message says why."""


class ConfigFile:
    def __init__(self, path: Path) -> None:
        self._name = path
        self._path = Path(os.path.realpath(path))  # Or saving would replace a symlink.
        self._is_toml = path.suffix == ".toml"
        try:
            if self._path.exists() and not self._path.is_file():
                raise ValueError("it is not a regular file")
            raw = self._path.read_bytes() if os.path.lexists(self._path) else b""
            self._text = raw.decode("utf-8-sig")
            self._data = self._parse(self._text)
        except json.JSONDecodeError as error:
            raise self._unsafe(f"it has a comment or a syntax error ({error})") from None
        except UnicodeError as error:
            raise self._unsafe(f"it is not saved as UTF-8 ({error})") from None
        except (OSError, ValueError, RecursionError) as error:
            raise self._unsafe(error) from None

    def get(self, *keys: str, kind: type[T]) -> T:
        """Empty where it is missing."""
        value = self._data
        for key in keys:
            if not isinstance(value, dict | None):
                break
            value = (value or {}).get(key)
        else:
            if value is None or isinstance(value, kind):
                return value or kind()
        raise self._unsafe(f"{'.'.join(keys)}, or what holds it, has an unexpected type")

    def put(self, table: str, key: str, value: Json | list[Any]) -> bool:
        """Whether that changed anything."""
        siblings = self.get(table, kind=dict)
        if siblings.get(key) == value:
            return False
        self.require_writable()
        wanted = (self._data or {}) | {table: siblings | {key: value}}
        try:
            text = self._edit_toml(table, key, value) if self._is_toml else self._edit_json(wanted)
            if "\r\n" in self._text:
                text = re.sub(r"\r?\n", "\r\n", text)
            if self._parse(text) != wanted:
                raise ValueError("rewriting it would change other settings")
            self._save(text.encode())
        except (OSError, ValueError) as error:
            raise self._unsafe(error) from None
        return True

    def require_writable(self) -> None:
        if self._path.exists() and not self._path.stat().st_mode & 0o200:
            raise self._unsafe("it is read-only")

    def _parse(self, text: str) -> Any:
        if self._is_toml:
            return tomllib.loads(text)
        return json.loads(
            text if text.strip() else "{}", object_pairs_hook=_unique, parse_float=_exact
        )

    def _edit_json(self, wanted: Json) -> str:
        indent = re.search(r'^([ \t]+)"', self._text, re.MULTILINE)
        return render(wanted, ".json", indent[1] if indent else "  ")

    def _edit_toml(self, table: str, key: str, value: object) -> str:
        document, addition = tomlkit.parse(self._text), {table: {key: value}}
        if key not in document.get(table, {}) and not isinstance(document.get(table), InlineTable):
            # Beside a dotted key, tomlkit would put the new table above unrelated settings.
            return f"{self._text}\n{render(addition, '.toml')}".lstrip("\n")
        _update(document, self._data, addition)
        return document.as_string()

    def _save(self, content: bytes) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._path.parent) as folder:
            draft = Path(folder, self._path.name)
            with draft.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            if self._path.exists():
                shutil.copymode(self._path, draft)
            draft.replace(self._path)

    def _unsafe(self, cause: object) -> UnsafeError:
        return UnsafeError(f"{self._name} was left as it is: {cause}.")


def render(data: Json, suffix: str, indent: str = "  ") -> str:
    if suffix == ".toml":
        return tomlkit.dumps(data)
    return json.dumps(data, ensure_ascii=False, indent=indent) + "\n"


def _update(table: Any, old: Json, new: Json) -> None:
    """Key by key, since a table that is replaced loses its comments."""
    for key, value in new.items():
        if isinstance(value, dict) and isinstance(old.get(key), dict):
            _update(table[key], old[key], value)
        elif old.get(key) != value:
            table[key] = value


def _unique(pairs: list[tuple[str, object]]) -> Json:
    seen: Json = {}
    for key, value in pairs:
        if key in seen:
            raise ValueError(f"the key {key!r} stands twice")
        seen[key] = value
    return seen


def _exact(number: str) -> float:
    if Decimal(number) != Decimal(repr(float(number))):
        raise ValueError(f"the number {number} would be rounded")
    return float(number)
