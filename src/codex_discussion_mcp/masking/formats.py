"""Finds keys of well-known formats, and passwords in URLs.

Each pattern begins with fixed text, which lets `re` skip ahead, and every repetition is bounded.
So the time is linear on any input.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from codex_discussion_mcp.masking.spans import MAX_SECRET_CHARACTERS, Span, is_a_hash, looks_random

CANARY_KIND = "canary"  # A made-up key, with which we check that the masker is in place.
CANARY_PREFIX = "codex-discussion-canary-"
MIN_CUT_CHARACTERS = 10  # Fewer characters of a key give nothing away.

_ALPHANUMERIC = "[A-Za-z0-9]"
_URL_SAFE = r"[\w-]"
_DOTTED = r"(?:[\w-]|\.(?=[\w-]))"
_BASE_64 = "[A-Za-z0-9/+=]"


@dataclass(frozen=True)
class KeyFormat:
    kind: str
    prefix: str  # Fixed text.
    variant: str  # A pattern for what stands between the prefix and the random part.
    alphabet: str  # A pattern for one character of the random part.
    length: int  # The least that the random part of a whole key has.


_FORMATS = (
    KeyFormat("GitHub token", "gh", "[pousr]_", _ALPHANUMERIC, 36),
    KeyFormat("GitHub token", "gh", r"[pousr]_\d{1,12}_eyJ", _DOTTED, 30),
    KeyFormat("GitHub token", "github_pat_", "(?=[A-Za-z0-9]{10})", r"\w", 22),
    KeyFormat("GitLab token", "gl", "(?:pat|oas|dt|rtr?|cbt|ptt|ft|imt|agent|wt)-", _DOTTED, 20),
    KeyFormat("GitLab token", "gl", "(?:soat|ffct)-", _DOTTED, 20),
    KeyFormat("Anthropic key", "sk-ant-", r"[a-z]{2,12}\d{0,2}-", _URL_SAFE, 20),
    KeyFormat("OpenRouter key", "sk-or-", r"v\d-", _ALPHANUMERIC, 64),
    KeyFormat("OpenAI key", "sk-", "(?:proj|svcacct|service|admin|None)-", _URL_SAFE, 32),
    KeyFormat("OpenAI key", "sk-", "", _ALPHANUMERIC, 32),
    KeyFormat("AWS access key", "AKIA", "", "[A-Z0-9]", 16),
    KeyFormat("AWS access key", "ASIA", "", "[A-Z0-9]", 16),
    KeyFormat("AWS session token", "IQoJb3JpZ2lu", "", _BASE_64, 100),
    KeyFormat("AWS session token", "FwoGZXIvYXdz", "", _BASE_64, 100),
    KeyFormat("AWS Bedrock key", "ABSK", "", _BASE_64, 100),
    KeyFormat("AWS Bedrock key", "bedrock-api-key-", "", _BASE_64, 100),
    KeyFormat("Slack token", "xox", r"[a-z](?:\.xox[bp])?-\d{1,15}-", "[A-Za-z0-9-]", 10),
    KeyFormat("Slack token", "xapp-", r"\d-", "[A-Za-z0-9-]", 30),
    KeyFormat("Slack token", "xwfp-", "", "[A-Za-z0-9-]", 30),
    KeyFormat("Google API key", "AIza", "", _URL_SAFE, 35),
    KeyFormat("Google API key", "AQ.", "", _URL_SAFE, 40),
    KeyFormat("Google client secret", "GOCSPX-", "", _URL_SAFE, 28),
    KeyFormat("Google access token", "ya29.", "", _DOTTED, 50),
    KeyFormat("Google refresh token", "1//0", "", _URL_SAFE, 40),
    KeyFormat("Stripe key", "sk_", "(?:live|test|org|org_live|org_test)_", _ALPHANUMERIC, 24),
    KeyFormat("Stripe key", "rk_", "(?:live|test)_", _ALPHANUMERIC, 24),
    KeyFormat("Stripe key", "whsec_", "", _BASE_64, 32),
    KeyFormat("npm token", "npm_", "", _ALPHANUMERIC, 36),
    KeyFormat("PyPI token", "pypi-Ag", "", _URL_SAFE, 50),
    KeyFormat("Hugging Face token", "hf_", "(?:oauth_)?", _ALPHANUMERIC, 34),
    KeyFormat("Docker Hub token", "dckr_", "[po]at_", _URL_SAFE, 27),
    KeyFormat("SendGrid key", "SG.", r"[\w-]{22}\.", _URL_SAFE, 43),
    KeyFormat("age key", "AGE-SECRET-KEY-", "(?:PQ-)?1", "[A-Z0-9]", 58),
    KeyFormat(CANARY_KIND, CANARY_PREFIX, "", _ALPHANUMERIC, 24),
)

# These secrets have no prefix of their own, and are known by what stands before them.
_AWS_SECRET = r"(?P<secret>[A-Za-z0-9/][A-Za-z0-9/+]{39})(?![A-Za-z0-9/+])"
_IS = r"[\\\"' \t]{0,4}[=:][\\\"' \t]{0,4}"
_BY_CONTEXT = (
    ("AWS secret key", "AKIA", rf"[A-Z0-9]{{16}}[\\\"' \t,:;]{{1,8}}{_AWS_SECRET}"),
    ("AWS secret key", "secret_", rf"(?:access_)?key{_IS}{_AWS_SECRET}"),
    ("AWS secret key", "SECRET_", rf"(?:ACCESS_)?KEY{_IS}{_AWS_SECRET}"),
    ("AWS secret key", "secretAccessKey", _IS + _AWS_SECRET),
    ("AWS secret key", "SecretAccessKey", _IS + _AWS_SECRET),
    ("Slack webhook", "hooks.slack.com/", r"\w{5,12}(?:/\w{6,20}){2,3}?/(?P<secret>\w{20,64})"),
)

_URL_PASSWORD = re.compile(
    r"""://[^\s/:"'`<>]{0,200}+:(?!\d++[?#,;)\]])(?P<secret>[^\s/"'`<>]{1,500})@(?=[\w\[$/{%<])"""
)
_PLACEHOLDER = re.compile(r"\$[A-Z_]+|\$[a-z_]+|[$#]?\{.*\}|\$\(.*\)|<.*>|%(?:\(\w+\))?[sv]|\*+")
_END_OF_A_CUT_LINE = re.compile(r"\s|\Z|\.\.\.|\[?…")


def find_keys(text: str) -> Iterator[Span]:
    """The keys in a text, also those that a command such as `cut` has shortened."""
    for key_format in _FORMATS:
        if key_format.prefix in text:
            yield from _keys_of(key_format, text)
    for kind, prefix, rest in _BY_CONTEXT:
        if prefix in text:
            for match in _compile(prefix, rest).finditer(text):
                if kind != "AWS secret key" or not is_a_hash(match["secret"]):
                    yield Span(*match.span("secret"), kind)


def find_url_passwords(text: str) -> Iterator[Span]:
    for match in _URL_PASSWORD.finditer(text):
        if not is_a_placeholder(match["secret"]):
            yield Span(*match.span("secret"), "password")


def is_a_placeholder(value: str) -> bool:
    """Whether a program fills this value in, as it does with ${PASSWORD}."""
    return bool(_PLACEHOLDER.fullmatch(value))


def _keys_of(key_format: KeyFormat, text: str) -> Iterator[Span]:
    random_part = f"{key_format.alphabet}{{{MIN_CUT_CHARACTERS},{MAX_SECRET_CHARACTERS}}}+"
    pattern = _compile(key_format.prefix, f"{key_format.variant}(?P<random>{random_part})")
    for match in pattern.finditer(text):
        is_whole = len(match["random"]) >= key_format.length
        may_be_cut = _END_OF_A_CUT_LINE.match(text, match.end())
        if is_whole or (may_be_cut and looks_random(match["random"])):
            yield Span(*match.span(), key_format.kind)


@cache
def _compile(prefix: str, rest: str) -> re.Pattern[str]:
    """A key does not begin inside a word, but it may follow an escape such as \\n or %3D."""
    fixed = re.escape(prefix)
    boundary = rf"(?:(?<![A-Za-z0-9]{fixed})|(?<=\\[nrt]{fixed})|(?<=%[0-9A-F]{{2}}{fixed}))"
    return re.compile(fixed + boundary + rest, re.ASCII)
