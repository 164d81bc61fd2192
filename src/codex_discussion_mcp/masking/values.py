"""Extracts the secret values from a file such as `.env`, and finds those values in other text.

Codex cannot read such a file, but the same password may also appear in a log or in source code.

Most values in these files are ordinary, like "true" or "localhost", and masking all of them would
mask a quarter of a project's lines. A value is taken for a secret only if its name, its position
or its randomness suggests that it is one.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from urllib.parse import quote, quote_plus, unquote

from codex_discussion_mcp.masking.spans import MAX_SECRET_CHARACTERS, Span, looks_random
from codex_discussion_mcp.masking.urls import find_url_passwords, is_a_placeholder
from codex_discussion_mcp.util.wire import shared_length

KIND = "secret value"
MIN_CHARACTERS = 8  # A shorter value is never masked.
# A plain word has to be this long, since a shorter one like "postgres" also occurs in normal code.
MIN_WORD_CHARACTERS = 12
MIN_TRUNCATED_CHARACTERS = 12  # A truncated random value is masked if this much of it is left.
MAX_READINGS = 4  # Of one URL's password. Each reading is a value to search for.

# An assignment to a name with a word like "password" in it. For example, `DB_PASSWORD=value`,
# `"apiKey": "value"`, `'token' => 'value'` or `<password>value`. The value is in a lookahead, so
# that a further assignment on the same line is found too.
_ASSIGNMENT = re.compile(
    r"""
    (?:secret|pass(?:word|wd|phrase)?|pwd|token|key|credential|auth|salt|pepper)s?
    (?P<rest_of_name>[\w.-]{0,40}+) ["']? [ \t]{0,40}+ (?:=>|[:=>]) [ \t]{0,40}+
    (?=
        "(?P<double_quoted>(?:[^"\\\n]|\\.){1,500}+)"
        | '(?P<single_quoted>[^'\n]{1,500}+)'
        | (?P<bare>[^\s"'][^\r\n]{0,500}+)
    )
    """,
    re.IGNORECASE | re.VERBOSE,
)
# Secrets in files that have no assignments.
_WITHOUT_A_NAME = (
    re.compile(r"(?:^|\s)password[ \t]+(\S+)"),  # In .netrc: "login me password SECRET".
    re.compile(r"^(?:[^\s:]+:){4}(\S+)", re.MULTILINE),  # In .pgpass: "host:port:db:user:SECRET".
    re.compile(r"\A\s*([^\s=]{16,}+=*)\s*\Z"),  # The whole file is one token.
)
# An unbroken run of 40 or more base64 characters, in the standard or the URL-safe alphabet.
_LONG_RUN = re.compile(rf"(?<![\w+/-])[\w+/-]{{40,{MAX_SECRET_CHARACTERS}}}+=?=?", re.ASCII)
# A certificate or a public key, from its BEGIN line up to its END line.
_PUBLIC_BLOCK = re.compile(r"-----BEGIN [A-Z ]{0,20}(?:CERTIFICATE|PUBLIC KEY)[A-Z ]*-----[^-]*")
# A plain word or name, such as "postgres", "Change-me" or "NOT_SET".
_ONE_WORD = re.compile(r"[A-Z]?[a-z_-]+|[A-Z_-]+")


def secret_values(text: str) -> set[str]:
    """Return the secrets in a file's text, which should be masked wherever else they appear."""
    values = set(_assigned_values(text))
    for password in _url_passwords(text):
        values |= {password, unquote(password)}
    for pattern in _WITHOUT_A_NAME:
        values.update(pattern.findall(text))
    long_runs = _LONG_RUN.findall(_PUBLIC_BLOCK.sub("", text))
    values.update(filter(looks_random, long_runs))
    return set(filter(_is_distinctive, values))


def _url_passwords(text: str) -> Iterator[str]:
    """Yield each way to read a URL's password. In "me:a@b/c@d", it is "a" or "a@b/c"."""
    for span in find_url_passwords(text):
        pieces = text[span.start : span.end].split("@", MAX_READINGS - 1)
        for count in range(1, len(pieces) + 1):
            yield "@".join(pieces[:count])


def _assigned_values(text: str) -> Iterator[str]:
    """Yield the values that are assigned to names such as DB_PASSWORD."""
    for match in _ASSIGNMENT.finditer(text):
        for value in _possible_values(match):
            # If the name goes on after the keyword, it may be a secret's (DB_PASSWORD_PROD) or not
            # (PASSWORD_RESET_URL). Such a value is taken only if it looks random.
            if not match["rest_of_name"] or looks_random(value):
                yield value


def _possible_values(assignment: re.Match[str]) -> Iterator[str]:
    """Yield each way to read an assignment's value, since the file's syntax is unknown."""
    if assignment["single_quoted"]:
        yield assignment["single_quoted"]
    elif assignment["double_quoted"]:
        yield assignment["double_quoted"]
        with suppress(ValueError):
            yield json.loads(f'"{assignment["double_quoted"]}"')
    else:
        # The value may reach up to a comment or a closing XML tag.
        yield re.split(r"[ \t]#|</", assignment["bare"])[0].rstrip()
        # The value may also end at the first separator, as in "password=value;user=me".
        yield re.split(r"""[\s;&,<"']""", assignment["bare"])[0]


def _is_distinctive(value: str) -> bool:
    """Return whether the value is unusual enough that masking it leaves ordinary text alone."""
    if not MIN_CHARACTERS <= len(value) <= MAX_SECRET_CHARACTERS:
        return False
    if not value.isprintable() or is_a_placeholder(value):
        return False
    starts_like_a_path = value.startswith(("/", "./", "../", "~/"))
    if starts_like_a_path and not looks_random(value):
        return False
    return len(value) >= MIN_WORD_CHARACTERS or not _ONE_WORD.fullmatch(value)


class ValueIndex:
    """A growing set of secret values, searched in a time that does not grow with their number.

    Each value is indexed by four samples: the five characters at its offsets 0, 1, 2 and 3. A
    search samples the text at every fourth position. Wherever a value occurs in the text, one of
    those positions falls on one of its first four characters, so the samples match. Only the values
    with a matching sample are then searched for in full. A value needs at least eight characters.
    """

    def __init__(self) -> None:
        self.has_spaces = False  # Whether any value contains a space.
        self._values: set[str] = set()
        self._by_sample: dict[str, list[str]] = defaultdict(list)

    def add(self, values: Iterable[str]) -> None:
        for value in set(values) - self._values:
            self._values.add(value)
            if " " in value:
                self.has_spaces = True
            for form in _encoded_forms(value):
                for offset in range(4):
                    sample = form[offset : offset + 5]
                    self._by_sample[sample].append(form)

    def find(self, text: str) -> Iterator[Span]:
        """Yield the span of each occurrence of a value in the text, in no particular order."""
        if not self._values:
            return
        samples = {text[position : position + 5] for position in range(0, len(text), 4)}
        candidates = set()
        for sample in samples & self._by_sample.keys():
            candidates.update(self._by_sample[sample])
        for value in candidates:
            yield from _find_occurrences(value, text)


def _encoded_forms(value: str) -> set[str]:
    """Return the value itself, and the forms that it takes in a URL and in a JSON string."""
    in_ascii_json = json.dumps(value, ensure_ascii=True)[1:-1]
    in_unicode_json = json.dumps(value, ensure_ascii=False)[1:-1]
    return {value, quote(value, safe=""), quote_plus(value), in_ascii_json, in_unicode_json}


def _find_occurrences(value: str, text: str) -> Iterator[Span]:
    """Yield each occurrence of the value. One with a random beginning is found even truncated."""
    beginning = value[:MIN_TRUNCATED_CHARACTERS]
    search_for = beginning if looks_random(beginning) else value
    start = text.find(search_for)
    while start >= 0:
        end = start + shared_length(value, text[start : start + len(value)])
        yield Span(start, end, KIND)
        start = text.find(search_for, end)
