"""Picks the secret values out of a hidden file, and finds those values in other text.

Most values in a file such as `.env` are ordinary, like "true" or "localhost". Masking all of them
would mask a quarter of a project's lines, so only those count that something marks as a secret.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from urllib.parse import quote, quote_plus, unquote

from codex_discussion_mcp.masking.formats import find_url_passwords, is_a_placeholder
from codex_discussion_mcp.masking.spans import MAX_SECRET_CHARACTERS, Span, looks_random
from codex_discussion_mcp.util.wire import shared_length

KIND = "secret value"
MIN_CHARACTERS = 8
MIN_WORD_CHARACTERS = 12  # A shorter word, such as "postgres", is all over a project.
MIN_CUT_CHARACTERS = 12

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
_WITHOUT_A_NAME = (
    re.compile(r"(?:^|\s)password[ \t]+(\S+)"),  # As in .netrc.
    re.compile(r"^(?:[^\s:]+:){4}(\S+)", re.MULTILINE),  # As in .pgpass.
    re.compile(r"\A\s*([^\s=]{16,}+=*)\s*\Z"),  # The whole file is one token.
)
_LONG_RUN = re.compile(rf"(?<![\w+/-])[\w+/-]{{40,{MAX_SECRET_CHARACTERS}}}+=?=?", re.ASCII)
_PUBLIC_BLOCK = re.compile(r"-----BEGIN [A-Z ]{0,20}(?:CERTIFICATE|PUBLIC KEY)[A-Z ]*-----[^-]*")
_ONE_WORD = re.compile(r"[A-Z]?[a-z_-]+|[A-Z_-]+")


def secret_values(text: str) -> set[str]:
    """The values in a hidden file's text that must not be sent from anywhere else."""
    values = set(_assigned_values(text))
    for span in find_url_passwords(text):
        password = text[span.start : span.end]
        values |= {password, unquote(password)}
    for pattern in _WITHOUT_A_NAME:
        values.update(pattern.findall(text))
    long_runs = _LONG_RUN.findall(_PUBLIC_BLOCK.sub("", text))
    values.update(filter(looks_random, long_runs))
    return set(filter(_is_distinctive, values))


def _assigned_values(text: str) -> Iterator[str]:
    for match in _ASSIGNMENT.finditer(text):
        for value in _readings(match):
            # PASSWORD_RESET_URL names no secret, but DB_PASSWORD_PROD does.
            if not match["rest_of_name"] or looks_random(value):
                yield value


def _readings(assignment: re.Match[str]) -> Iterator[str]:
    """Each way to read an assignment's value, since we do not know the file's syntax."""
    if assignment["single_quoted"]:
        yield assignment["single_quoted"]
    elif assignment["double_quoted"]:
        yield assignment["double_quoted"]
        with suppress(ValueError):
            yield json.loads(f'"{assignment["double_quoted"]}"')
    else:
        yield re.split(r"[ \t]#|</", assignment["bare"])[0].rstrip()
        yield re.split(r"""[\s;&,<"']""", assignment["bare"])[0]


def _is_distinctive(value: str) -> bool:
    """Whether masking this value would leave ordinary text alone."""
    if not MIN_CHARACTERS <= len(value) <= MAX_SECRET_CHARACTERS:
        return False
    if not value.isprintable() or is_a_placeholder(value):
        return False
    if value.startswith(("/", "./", "../", "~/")) and not looks_random(value):
        return False
    return len(value) >= MIN_WORD_CHARACTERS or not _ONE_WORD.fullmatch(value)


class ValueIndex:
    """A growing set of secret values, searched in a time that does not grow with their number.

    The search takes five characters at every fourth place of the text. Wherever a value of eight
    or more characters stands, one of those samples lies within its first eight.
    """

    def __init__(self) -> None:
        self.has_spaces = False  # Whether some value is more than one word.
        self._values: set[str] = set()
        self._by_sample: dict[str, list[str]] = defaultdict(list)

    def add(self, values: Iterable[str]) -> None:
        for value in set(values) - self._values:
            self._values.add(value)
            self.has_spaces |= " " in value
            for form in _forms_of(value):
                for offset in range(4):
                    self._by_sample[form[offset : offset + 5]].append(form)

    def find(self, text: str) -> Iterator[Span]:
        if not self._values:
            return
        samples = {text[place : place + 5] for place in range(0, len(text), 4)}
        candidates = set()
        for sample in samples & self._by_sample.keys():
            candidates.update(self._by_sample[sample])
        for value in candidates:
            yield from _places_of(value, text)


def _forms_of(value: str) -> set[str]:
    """A value as it is, and as a URL or JSON would have it."""
    in_json = [json.dumps(value, ensure_ascii=is_ascii)[1:-1] for is_ascii in (True, False)]
    return {value, quote(value, safe=""), quote_plus(value), *in_json}


def _places_of(value: str, text: str) -> Iterator[Span]:
    """Where the text has the value, or so much of its beginning that it cannot be chance."""
    beginning = value[:MIN_CUT_CHARACTERS]
    wanted = beginning if looks_random(beginning) else value
    start = text.find(wanted)
    while start >= 0:
        end = start + shared_length(value, text[start : start + len(value)])
        yield Span(start, end, KIND)
        start = text.find(wanted, end)
