"""Finds keys of well-known formats in text, and masks them. No I/O.

Each pattern begins with fixed text, which lets `re` skip ahead, and every repetition is bounded.
So the time is linear on any input. A mask has no line break, quote or backslash, so line numbers
stay right, and JSON stays valid.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

MASKED_WARNING = "Keys were masked in what Codex was sent"
MIN_KEY_CHARACTERS = 20
MAX_BLOCK_CHARACTERS = 20_000  # A PGP key of 4,096 bits with its subkeys has about 10,000.
MAX_GAP_CHARACTERS = 300  # For a block's headers, or what a diff puts between two of its lines.

_AWS_SECRET = r"(?P<key>[A-Za-z0-9/][A-Za-z0-9/+]{39})(?![A-Za-z0-9/+])"
_ASSIGNMENT = r"[\\\"' \t]{0,4}[=:][\\\"' \t]{0,4}"

# Each has the kind of key, the text that it begins with, and the pattern of the rest.
_FORMATS = [
    ("GitHub token", "gh", r"[pousr]_(?:[A-Za-z0-9]{36,255}|\d{1,12}_eyJ[\w.-]{30,2000})"),
    ("GitHub token", "github_pat_", r"[A-Za-z0-9]{22}_?\w{0,230}"),
    ("GitLab token", "glpat-", r"[\w-]{20,255}(?:\.\w{2,12}){0,2}"),
    ("Anthropic key", "sk-ant-", r"[a-z]{3,8}\d\d-[\w-]{20,255}"),
    ("OpenAI key", "sk-", r"(?:(?:proj|svcacct|admin|None)-[\w-]{32,255}|[A-Za-z0-9]{32,255})"),
    ("OpenRouter key", "sk-or-v1-", r"[0-9a-f]{64}"),
    ("AWS access key", "AKIA", r"[A-Z0-9]{16}\b"),
    ("AWS access key", "ASIA", r"[A-Z0-9]{16}\b"),
    ("AWS secret key", "AKIA", rf"[A-Z0-9]{{16}}[\\\"' \t,:;]{{1,8}}{_AWS_SECRET}"),
    ("AWS secret key", "secret_", rf"(?:access_)?key{_ASSIGNMENT}{_AWS_SECRET}"),
    ("AWS secret key", "SECRET_", rf"(?:ACCESS_)?KEY{_ASSIGNMENT}{_AWS_SECRET}"),
    ("AWS secret key", "secretAccessKey", _ASSIGNMENT + _AWS_SECRET),
    ("AWS secret key", "SecretAccessKey", _ASSIGNMENT + _AWS_SECRET),
    ("AWS session token", "IQoJb3JpZ2lu", r"[A-Za-z0-9/+=]{100,4000}"),
    ("Slack token", "xox", r"[abeprs](?:\.xox[bp])?-\d{1,15}-[A-Za-z0-9-]{10,255}"),
    ("Slack token", "xapp-", r"\d-[A-Za-z0-9-]{30,255}"),
    ("Slack webhook", "hooks.slack.com/services/", r"T\w{6,14}/B\w{6,14}/(?P<key>\w{20,40})"),
    ("Google API key", "AIza", r"[\w-]{35}(?![\w-])"),
    ("Google client secret", "GOCSPX-", r"[\w-]{28}"),
    ("Google access token", "ya29.", r"[\w-]{50,2000}"),
    ("Stripe key", "sk_", r"(?:live|test)_[A-Za-z0-9]{24,255}"),
    ("Stripe key", "rk_", r"(?:live|test)_[A-Za-z0-9]{24,255}"),
    ("npm token", "npm_", r"[A-Za-z0-9]{36}\b"),
    ("PyPI token", "pypi-AgE", r"[\w-]{50,2000}"),
    ("Hugging Face token", "hf_", r"[A-Za-z0-9]{34}\b"),
    ("Docker Hub token", "dckr_pat_", r"[\w-]{27,64}"),
    ("SendGrid key", "SG.", r"[\w-]{22}\.[\w-]{43}"),
    ("age key", "AGE-SECRET-KEY-1", r"[A-Z0-9]{58}"),
]


def _compile(prefix: str, rest: str) -> re.Pattern[str]:
    """A key does not begin inside a word, but it may follow an escape such as \\n or %3D."""
    fixed = re.escape(prefix)
    boundary = rf"(?:(?<![A-Za-z0-9]{fixed})|(?<=\\[nrt]{fixed})|(?<=%[0-9A-F]{{2}}{fixed}))"
    return re.compile(fixed + boundary + rest, re.ASCII)


_PATTERNS = [(kind, _compile(prefix, rest)) for kind, prefix, rest in _FORMATS]

_BLOCK_EDGE = re.compile(r"-----(BEGIN|END) [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----")
# A leading plus may be a diff's sign, and the letter after a backslash belongs to an escape.
_BASE_64 = re.compile(r"(?<!\\)[A-Za-z0-9/][A-Za-z0-9+/]{3,}+=*")


class Key(NamedTuple):
    """A key, or one line of a private key, by its place in the text."""

    start: int
    end: int
    kind: str


def mask_keys(text: str) -> tuple[str, set[str]]:
    """The text with its keys masked, and the kinds of key that it had."""
    pieces, kinds, position = [], set(), 0
    for key in sorted(_find(text)):
        if key.start >= position:
            pieces += [text[position : key.start], f"[masked {key.kind}]"]
            kinds.add(key.kind)
        position = max(position, key.end)
    return "".join([*pieces, text[position:]]), kinds


def keys_in(text: str) -> set[str]:
    return {text[key.start : key.end] for key in _find(text)}


def _find(text: str) -> Iterator[Key]:
    if len(text) < MIN_KEY_CHARACTERS:
        return
    for kind, pattern in _PATTERNS:
        for match in pattern.finditer(text):
            start, end = match.span(match.lastgroup or 0)
            if not _is_a_hash(match[match.lastgroup or 0]):
                yield Key(start, end, kind)
    for edge in _BLOCK_EDGE.finditer(text):
        for line in _lines_of_block(text, edge):
            yield Key(*line.span(), "private key")


def _is_a_hash(value: str) -> bool:
    """A SHA-1 has the length of an AWS secret key, and code is full of them."""
    return not value.strip("0123456789abcdef")


def _lines_of_block(text: str, edge: re.Match[str]) -> list[re.Match[str]]:
    """The lines of a private key, from its first line or from its last.

    A diff, or the end of a program's output, may show only one of the two.
    """
    if edge[1] == "BEGIN":
        start = edge.end()
        limit = start + MAX_BLOCK_CHARACTERS
        next_edge = text.find("-----", start, limit)
        runs = list(_BASE_64.finditer(text, start, limit if next_edge < 0 else next_edge))
        position = start
    else:
        end = edge.start()
        limit = max(end - MAX_BLOCK_CHARACTERS, 0)
        start = max(text.rfind("-----", limit, end), limit)
        runs = list(_BASE_64.finditer(text, start, end))[::-1]
        position = end

    full_lines = []
    for number, run in enumerate(runs):
        if min(abs(run.start() - position), abs(run.end() - position)) > MAX_GAP_CHARACTERS:
            break
        if _is_full_line(run[0]):
            full_lines.append(number)
            position = run.end() if edge[1] == "BEGIN" else run.start()
    if not full_lines:
        return []
    # Only the last line of a key is short, and it lies next to END.
    first = full_lines[0] if edge[1] == "BEGIN" else 0
    return [run for run in runs[first : full_lines[-1] + 1] if not run[0].isdigit()]


def _is_full_line(run: str) -> bool:
    """Code that only names a block's edges has long words too, but rarely one as mixed as this."""
    return len(run) >= 40 and not (run.isalpha() or run.islower() or _is_a_hash(run))
