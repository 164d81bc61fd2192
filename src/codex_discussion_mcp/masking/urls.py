"""Finds passwords in URLs.

People paste a password into a URL without encoding it, so it can have any character. It therefore
counts as all the text from the colon after the user's name to the URL's last "@". A few forms that
are known to be something else are exempt. A gap in those exemptions only masks too much.
"""

import re
from collections.abc import Iterator

from codex_discussion_mcp.masking.spans import Span, looks_random

# What separates two strings in JSON that has no spaces, such as `","` or `"},{"`.
_BETWEEN_STRINGS = r"""\\?["'][\]}]{0,9},[\[{]{0,9}\\?["']"""
# One character of a URL, which ends at white space, at the next string, or at the next URL.
_CHARACTER = rf"(?:(?!{_BETWEEN_STRINGS}|://)\S)"
# A "[" in place of the user's name begins an IPv6 address.
_USER = rf"(?!\[)(?:(?![/:]){_CHARACTER}){{0,200}}+"
_USER_AND_PASSWORD = re.compile(rf"://{_USER}:(?P<password>{_CHARACTER}{{1,500}})@")

# For example $PASSWORD, ${password}, #{password}, $(cat file), <password>, %s, %(name)s or ****.
_VARIABLE = r"\$[A-Z_]+|\$[a-z_]+|[$#]?\{[^@]*\}|\$\([^@]*\)|<[^@]*>|%(?:\(\w+\))?[sv]|\*+"
# A variable, also in a shell's quotes, or between two strings as in "app:"+password+"@db".
_PLACEHOLDER = re.compile(rf"""{_VARIABLE}|["'](?:{_VARIABLE}|\+[\w.]+\+)["']""")
# A path after a port or a placeholder: "http://web:5173/@vite" or "https://me:$TOKEN@host/repo@v1".
_PATH = re.compile(rf"(?:\d{{0,5}}|(?:{_PLACEHOLDER.pattern})@[^/@]+)/(?P<path>[\w/.@:+%?=&-]*)")
# The schemes whose paths often have an "@". In "postgres://app:12/25/90@db", it ends a password.
_SCHEMES_WITH_PATHS = ("http", "https", "file")


def find_url_passwords(text: str) -> Iterator[Span]:
    for match in _USER_AND_PASSWORD.finditer(text):
        password = match["password"]
        may_be_a_path = text.endswith(_SCHEMES_WITH_PATHS, 0, match.start())
        if may_be_a_path and _is_a_path(password):
            continue
        if not is_a_placeholder(password):
            yield Span(*match.span("password"), "password")


def is_a_placeholder(value: str) -> bool:
    """Return whether the value only stands in for a secret, as ${PASSWORD} does."""
    return bool(_PLACEHOLDER.fullmatch(value)) and not looks_random(value)


def _is_a_path(text: str) -> bool:
    """Return whether the text is a path of ordinary words, after a port or a placeholder.

    A generated password can begin like a port and a path too, but the rest of it is random.
    """
    match = _PATH.fullmatch(text)
    return match is not None and not looks_random(match["path"])
