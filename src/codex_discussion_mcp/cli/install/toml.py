"""Edits TOML in place."""

import re
import tomllib
from functools import reduce
from typing import Any

import tomli_w
import tomlkit
from tomlkit.items import InlineTable

from codex_discussion_mcp.cli.install.jsonc import Keys

# A header, and its lines up to the last that is neither blank nor a comment: those that follow
# belong to the next table.
_HEADER = r"(?:^\r?\n)?^[ \t]*\[[ \t]*{path}[ \t]*[].].*"
_BODY = r"(?:(?:\n[ \t]*(?:#.*|\r?))*\n[ \t]*[^\s#\[].*)*\n?"


class TomlDocument:
    def __init__(self, text: str) -> None:
        self._mark = "\ufeff" * text.startswith("\ufeff")
        self._body = text.removeprefix("\ufeff")
        self._is_crlf = 0 < text.count("\r\n") == text.count("\n")

    @property
    def text(self) -> str:
        return self._mark + (re.sub(r"\r?\n", "\r\n", self._body) if self._is_crlf else self._body)

    def data(self) -> Any:
        return tomllib.loads(self._body)

    def replace(self, keys: Keys, value: object) -> None:
        document, holder = self._holder(keys)
        holder[keys[-1]] = value
        self._body = document.as_string()

    def insert(self, keys: Keys, value: object) -> None:
        document, holder = self._holder(keys)
        if isinstance(keys[-1], int):
            holder.insert(keys[-1], value)
        elif len(keys) > 2 or isinstance(holder, InlineTable):
            holder[keys[-1]] = value
        else:  # Beside a dotted key, tomlkit would put a new table above unrelated settings.
            nested: Any = reduce(lambda inner, key: {key: inner}, reversed(keys), value)
            self._body += "\n" * bool(self._body) + tomli_w.dumps(nested)
            return
        self._body = document.as_string()

    def remove(self, keys: Keys) -> None:
        path = r"[ \t]*\.[ \t]*".join(f"[\"']?{re.escape(str(key))}[\"']?" for key in keys)
        body = re.sub(_HEADER.format(path=path) + _BODY, "", self._body, flags=re.MULTILINE)
        if body != self._body:
            self._body = body
        else:
            document, holder = self._holder(keys)
            del holder[keys[-1]]
            self._body = document.as_string()

    def _holder(self, keys: Keys) -> tuple[tomlkit.TOMLDocument, Any]:
        document = tomlkit.parse(self._body)
        holder: Any = document
        for key in keys[:-1]:
            holder = holder[key]
        return document, holder
