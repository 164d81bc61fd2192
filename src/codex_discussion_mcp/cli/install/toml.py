"""Edits TOML and keeps its comments and layout. The interface is that of `jsonc.JsonDocument`."""

import re
import tomllib
from typing import Any

import tomli_w
import tomlkit
from tomlkit.items import InlineTable

from codex_discussion_mcp.cli.install.jsonc import Keys

# The header of the table at {path} or of a subtable, such as `[a.b]` or `[a.b.env]` for `a.b`,
# with one blank line before it if there is one.
_HEADER = r"(?:^\r?\n)?^[ \t]*\[[ \t]*{path}[ \t]*[].].*"
# The lines under a header, up to the last that is neither blank nor a comment. Any blank lines and
# comments after that belong to the next table.
_BODY = r"(?:(?:\n[ \t]*(?:#.*|\r?))*\n[ \t]*[^\s#\[].*)*\n?"


class TomlDocument:
    """A TOML text that can be edited. A byte order mark and CRLF line endings are kept."""

    def __init__(self, text: str) -> None:
        self._byte_order_mark = "\ufeff" if text.startswith("\ufeff") else ""
        self._body = text.removeprefix("\ufeff")
        crlf_count = text.count("\r\n")
        self._is_crlf = crlf_count > 0 and crlf_count == text.count("\n")

    @property
    def text(self) -> str:
        body = self._body
        if self._is_crlf:  # Added lines end in a bare "\n".
            body = re.sub(r"\r?\n", "\r\n", body)
        return self._byte_order_mark + body

    def data(self) -> Any:
        return tomllib.loads(self._body)

    def replace(self, keys: Keys, value: object) -> None:
        document, parent = self._parse_with_parent(keys)
        parent[keys[-1]] = value
        self._body = document.as_string()

    def insert(self, keys: Keys, value: object) -> None:
        document, parent = self._parse_with_parent(keys)
        if isinstance(keys[-1], int):
            parent.insert(keys[-1], value)
        elif len(keys) > 2 or isinstance(parent, InlineTable):
            parent[keys[-1]] = value
        else:
            # A whole entry, such as [mcp_servers.NAME], is appended as text. Next to a dotted key,
            # tomlkit would put the new table above unrelated settings.
            self._append_table(keys, value)
            return
        self._body = document.as_string()

    def remove(self, keys: Keys) -> None:
        """Cut out a table that has a header as text. Remove any other value with tomlkit."""
        # The keys as a header may spell them, such as `a.b` or `a . "b"`.
        key_patterns = [f"[\"']?{re.escape(str(key))}[\"']?" for key in keys]
        path = r"[ \t]*\.[ \t]*".join(key_patterns)
        body = re.sub(_HEADER.format(path=path) + _BODY, "", self._body, flags=re.MULTILINE)
        if body != self._body:
            self._body = body
        else:
            document, parent = self._parse_with_parent(keys)
            del parent[keys[-1]]
            self._body = document.as_string()

    def _append_table(self, keys: Keys, value: object) -> None:
        nested: Any = value
        for key in reversed(keys):
            nested = {key: nested}
        separator = "\n" if self._body else ""
        self._body += separator + tomli_w.dumps(nested)

    def _parse_with_parent(self, keys: Keys) -> tuple[tomlkit.TOMLDocument, Any]:
        """Return the parsed document, and the table or array in it that holds the last key."""
        document = tomlkit.parse(self._body)
        parent: Any = document
        for key in keys[:-1]:
            parent = parent[key]
        return document, parent
