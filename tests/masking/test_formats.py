import json
import random
import string
from pathlib import Path

import pytest

from codex_discussion_mcp.masking.masker import Masker
from made_up_keys import GITHUB, OPENAI, PRIVATE_KEY, PRIVATE_KEY_LINES, noise


def mask_keys(text):
    masker = Masker()
    return masker.mask(text), set(masker.take_masked_kinds())


UPPER = string.ascii_uppercase + "234567"
AWS_SECRET = f"{noise(13)}/{noise(26)}"
KEYS = [
    ("GitHub token", GITHUB),
    ("GitHub token", f"github_pat_{noise(22)}_{noise(59)}"),
    ("GitHub token", f"ghs_1234_eyJ{noise(40)}.{noise(80)}.{noise(60)}"),
    ("GitLab token", f"glpat-{noise(20)}"),
    ("Anthropic key", f"sk-ant-api03-{noise(40)}-{noise(52)}AA"),
    ("Anthropic key", f"sk-ant-usr-{noise(60)}"),
    ("Google API key", f"AQ.{noise(50)}"),
    ("GitLab token", f"glrt-{noise(20)}"),
    ("Stripe key", f"whsec_{noise(32)}"),
    ("AWS Bedrock key", f"ABSK{noise(128)}"),
    ("OpenAI key", OPENAI),
    ("OpenAI key", f"sk-{noise(48)}"),
    ("OpenRouter key", f"sk-or-v1-{noise(64, '0123456789abcdef')}"),
    ("AWS access key", f"AKIA{noise(16, UPPER)}"),
    ("AWS session token", f"IQoJb3JpZ2lu{noise(700)}"),
    ("Slack token", f"xoxb-{noise(12, string.digits)}-{noise(13, string.digits)}-{noise(24)}"),
    ("Google API key", f"AIza{noise(35)}"),
    ("Stripe key", f"sk_live_{noise(99)}"),
    ("npm token", f"npm_{noise(36)}"),
    ("PyPI token", f"pypi-AgE{noise(150)}"),
    ("Hugging Face token", f"hf_{noise(34)}"),
    ("Docker Hub token", f"dckr_pat_{noise(27)}"),
    ("SendGrid key", f"SG.{noise(22)}.{noise(43)}"),
    ("Google client secret", f"GOCSPX-{noise(28)}"),
    ("Google access token", f"ya29.{noise(120)}"),
    ("Google refresh token", f"1//0{noise(90)}"),
    ("Slack token", f"xapp-1-{noise(60)}"),
    ("Slack token", f"xwfp-{noise(60)}"),
    ("Stripe key", f"rk_live_{noise(99)}"),
    ("AWS access key", f"ASIA{noise(16, UPPER)}"),
    ("age key", f"AGE-SECRET-KEY-1{noise(58, UPPER)}"),
]


@pytest.mark.parametrize(("kind", "key"), KEYS, ids=[kind for kind, _ in KEYS])
def test_a_key_is_masked_whole_wherever_it_stands(kind, key):
    for place in [
        "{}",
        'a = "{}"',
        "12 +{}\n",
        "키는{}입니다",
        r"one\n{}\n",
        "?t%3D{}&",
        "x:{}@host",
        "\x1b[31m{}\x1b[m",
    ]:
        assert mask_keys(place.format(key)) == (place.format(f"[masked {kind}]"), {kind})


@pytest.mark.parametrize(
    "place",
    [
        "aws_secret_access_key = {}",
        'export AWS_SECRET_ACCESS_KEY="{}"',
        '"SecretAccessKey": "{}",',
        f"AKIA{noise(16, UPPER)},{{}}",
    ],
)
def test_an_aws_secret_is_known_by_what_stands_before_it(place):
    text, kinds = mask_keys(place.format(AWS_SECRET))
    assert "AWS secret key" in kinds
    assert AWS_SECRET[:10] not in text


def numbered(text):
    return "".join(f"{number} +{line}\n" for number, line in enumerate(text.split("\n"), 998))


@pytest.mark.parametrize(
    "text",
    [
        PRIVATE_KEY,
        PRIVATE_KEY.replace("\n", "\r\n"),
        PRIVATE_KEY.replace("\n", " "),
        PRIVATE_KEY.replace("\n", '\\n" +\n    "'),
        PRIVATE_KEY.replace("\n", "\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,0A1B\n\n", 1),
        numbered(PRIVATE_KEY),
        "\n".join(PRIVATE_KEY.split("\n")[:8]),
        "\n".join(PRIVATE_KEY.split("\n")[8:]),
    ],
    ids=["plain", "CRLF", "one line", "in code", "headers", "diff", "beginning", "end"],
)
def test_no_line_of_a_private_key_is_left_and_the_lines_keep_their_numbers(text):
    masked, kinds = mask_keys(f"before\n{text}\nafterwards")
    assert kinds == {"private key"}
    assert not [line for line in PRIVATE_KEY_LINES if line[1:9] in masked or line[-8:] in masked]
    assert masked.count("\n") == text.count("\n") + 2
    assert masked.startswith("before\n")
    assert masked.endswith("\nafterwards")


def test_a_diff_keeps_its_signs_and_json_stays_valid():
    assert "\n1000 +[masked private key]\n" in mask_keys(numbered(PRIVATE_KEY))[0]
    parsed = json.loads(mask_keys(json.dumps({"key": PRIVATE_KEY, "token": f"a\n{GITHUB}"}))[0])
    assert parsed["key"].split("\n")[1:-2] == ["[masked private key]"] * len(PRIVATE_KEY_LINES)
    assert parsed["token"] == "a\n[masked GitHub token]"


@pytest.mark.parametrize(
    "text",
    [
        "task-" + "a1" * 20,
        "sk-learn-is-a-library-with-a-long-name-in-this-url",
        "OPENAI_API_KEY=sk-proj-your-key-here",
        'if token.startswith("ghp_") or token.startswith("github_pat_"):',
        "npm_config_update_notifier_is_switched_off_here = hf_hub_download(name)",
        f"secret_key = '{noise(40, '0123456789abcdef')}'",
        "EAST_ASIAN_WIDTH = ASIAPACIFICREGION or hf_bert2bertModel",
        f'integrity="sha384-{PRIVATE_KEY_LINES[0]}"',
        "/home/Someone/Projects/MyApplication2/src/components/ButtonGroup\n",
        PRIVATE_KEY.split("\n")[0] + "'\nreadThePrivateKeyFromTheKeyStoreOfTheCurrentUser(a)\n",
        PRIVATE_KEY.replace("PRIVATE", "PUBLIC"),
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert mask_keys(text) == (text, set())


def test_pythons_own_library_has_no_key():
    files = list(Path(json.__file__).parents[1].glob("*.py"))
    assert len(files) > 100
    assert not [
        file for file in files if mask_keys(file.read_text(errors="replace"))[1] - {"password"}
    ]


def test_any_mix_of_keys_and_text_keeps_its_lines_and_loses_its_keys():
    pieces = [GITHUB, OPENAI, PRIVATE_KEY, "sk-", "-----", "value = 1", "한글", '"', "\\"]
    chance = random.Random(0)
    for _ in range(300):
        text = "".join(piece + chance.choice(" \n") for piece in chance.choices(pieces, k=12))
        masked = mask_keys(text)[0]
        assert masked.count("\n") == text.count("\n")
        assert not any(key in masked for key in (GITHUB, OPENAI, *PRIVATE_KEY_LINES))
        assert mask_keys(masked)[0] == masked


@pytest.mark.parametrize("key", [GITHUB, OPENAI, f"AIza{noise(35)}"])
@pytest.mark.parametrize("ending", ["\n", "", "...", " [... omitted end of long line]"])
def test_a_key_that_is_cut_short_is_masked(key, ending):
    for length in range(24, len(key)):
        assert key[8:16] not in mask_keys(f"key = {key[:length]}{ending}")[0]


def test_colours_and_utf_16_do_not_split_a_key():
    coloured = f"a {GITHUB[:9]}\x1b[01;31m\x1b[K{GITHUB[9:12]}\x1b[m\x1b[K{GITHUB[12:]} b"
    assert mask_keys(coloured)[0] == "a [masked GitHub token] b"
    wide = f"a {GITHUB} b".encode("utf-16-le").decode()
    assert mask_keys(wide)[0] == "a\0 \0[masked GitHub token]\0 \0b\0"


@pytest.mark.parametrize("before", ["", "config.py:12:", "config.py-12-", "+", '  "'])
def test_one_line_of_a_private_key_is_masked_without_its_block(before):
    for line in PRIVATE_KEY_LINES[:-1]:
        assert mask_keys(f"{before}{line}\n")[0] == f"{before}[masked private key]\n"
