"""Finds keys of well-known formats.

A search takes linear time on any input, because each pattern begins with fixed text, which lets
`re` skip ahead, and every repetition is bounded.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from codex_discussion_mcp.masking.spans import MAX_SECRET_CHARACTERS, Span, is_a_hash, looks_random

# A canary is a made-up key. `gate/check.py` has a command print one, to check that it gets masked.
CANARY_KIND = "canary"
CANARY_PREFIX = "codex-discussion-canary-"
# A truncated key is masked if this much of its random part is left. Less gives nothing away.
MIN_TRUNCATED_CHARACTERS = 10

_ALPHANUMERIC = "[A-Za-z0-9]"
_URL_SAFE = r"[\w-]"
_DOTTED = r"(?:[\w-]|\.(?=[\w-]))"  # A URL-safe character, or a dot that is followed by one.
_BASE_64 = "[A-Za-z0-9/+=]"


@dataclass(frozen=True)
class KeyFormat:
    """The shape of one kind of key: a prefix, then a variant, then a random part.

    In a GitHub token that begins with "ghp_", the prefix is "gh" and the variant is "p_".
    """

    kind: str  # What the mask calls the key.
    prefix: str  # Fixed text.
    variant: str  # A pattern for the text between the prefix and the random part.
    alphabet: str  # A pattern for one character of the random part.
    length: int  # The minimum length of the random part, in a key that is not truncated.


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

# Exactly 40 base64 characters.
_AWS_SECRET = r"(?P<secret>[A-Za-z0-9/][A-Za-z0-9/+]{39})(?![A-Za-z0-9/+])"
# What separates a name from its value, such as ` = ` or `": "`. The quotes may be escaped.
_EQUALS = r"[\\\"' \t]{0,4}[=:][\\\"' \t]{0,4}"
# These secrets have no prefix of their own, so they are recognised by the text before them, as in
# "aws_secret_access_key = ...". Each row has the kind, fixed text, and a pattern for what follows.
_BY_CONTEXT = (
    ("AWS secret key", "AKIA", rf"[A-Z0-9]{{16}}[\\\"' \t,:;]{{1,8}}{_AWS_SECRET}"),
    ("AWS secret key", "secret_", rf"(?:access_)?key{_EQUALS}{_AWS_SECRET}"),
    ("AWS secret key", "SECRET_", rf"(?:ACCESS_)?KEY{_EQUALS}{_AWS_SECRET}"),
    ("AWS secret key", "secretAccessKey", _EQUALS + _AWS_SECRET),
    ("AWS secret key", "SecretAccessKey", _EQUALS + _AWS_SECRET),
    ("Slack webhook", "hooks.slack.com/", r"\w{5,12}(?:/\w{6,20}){2,3}?/(?P<secret>\w{20,64})"),
)

# What may follow a truncated key: white space, the end of the text, or an ellipsis.
_AFTER_TRUNCATION = re.compile(r"\s|\Z|\.\.\.|\[?…")


def find_keys(text: str) -> Iterator[Span]:
    """Yield the span of each key, including keys that a command such as `cut` has truncated."""
    for key_format in _FORMATS:
        if key_format.prefix in text:
            yield from _find_keys_of_format(key_format, text)
    for kind, prefix, rest in _BY_CONTEXT:
        if prefix not in text:
            continue
        for match in _compile(prefix, rest).finditer(text):
            if kind == "AWS secret key" and is_a_hash(match["secret"]):
                continue  # A SHA-1 hash has 40 characters too.
            yield Span(*match.span("secret"), kind)


def _find_keys_of_format(key_format: KeyFormat, text: str) -> Iterator[Span]:
    repetition = f"{{{MIN_TRUNCATED_CHARACTERS},{MAX_SECRET_CHARACTERS}}}+"  # As in {10,4000}+
    random_part = key_format.alphabet + repetition
    pattern = _compile(key_format.prefix, f"{key_format.variant}(?P<random>{random_part})")
    for match in pattern.finditer(text):
        is_whole = len(match["random"]) >= key_format.length
        may_be_truncated = _AFTER_TRUNCATION.match(text, match.end())
        if is_whole or (may_be_truncated and looks_random(match["random"])):
            yield Span(*match.span(), key_format.kind)


@cache
def _compile(prefix: str, rest: str) -> re.Pattern[str]:
    """Compile a pattern for the fixed text `prefix`, followed by the pattern `rest`.

    The prefix does not match inside a word, as "sk-" is in "task-", but it does match after an
    escape such as \\n or %3D.
    """
    fixed = re.escape(prefix)
    # The lookbehinds come after the prefix, so that the pattern still begins with fixed text.
    boundary = rf"(?:(?<![A-Za-z0-9]{fixed})|(?<=\\[nrt]{fixed})|(?<=%[0-9A-F]{{2}}{fixed}))"
    return re.compile(fixed + boundary + rest, re.ASCII)
