import json
from urllib.parse import quote

import pytest

from codex_discussion_mcp.masking.masker import Masker
from codex_discussion_mcp.masking.values import secret_values
from made_up_keys import PRIVATE_KEY, PRIVATE_KEY_LINES, noise

PASSWORD = "Tr0ub4dor-3x"


@pytest.mark.parametrize(
    "form",
    [
        "DB_PASSWORD={}",
        "\ufeffexport DB_PASSWORD='{}' # 운영\r\n",
        "API_TOKEN={} # mine",
        "DB_PASSWORD_PROD={}",
        '{{"a": 1, "clientSecret": "{}", "b": 2}}',
        "db:\n  password: {}\n",
        "DATABASE_URL=postgres://app:{}@db/a",
        'CONNECTION="Server=db;Password={};Pooling=true"',
        "//registry.example.invalid/:_authToken={}",
        "machine example.invalid login me password {}",
        "db:5432:app:me:{}",
        "<password>{}</password>",
    ],
)
def test_a_value_that_something_marks_as_a_secret_is_taken(form):
    assert PASSWORD in secret_values(form.format(PASSWORD))


def test_a_random_run_and_a_file_of_one_token_need_no_name():
    run = noise(40)
    assert secret_values(f"SOMETHING={run}\nOTHER=1") == {run}
    assert secret_values("correct-horse-battery\n") == {"correct-horse-battery"}
    assert set(PRIVATE_KEY_LINES[:-1]) <= secret_values(PRIVATE_KEY)


@pytest.mark.parametrize(
    "text",
    [
        "HOST=db.example.invalid\nDEBUG=true\nNAME=my-application-1",
        "PASSWORD=abc123",
        "PASSWORD=postgres",
        '{"key": "Environment"}',
        "PASSWORD=${OTHER_PASSWORD}",
        "PASSWORD_RESET_URL=https://example.invalid/reset",
        "SSH_KEY=~/keys/deploy_key",
        "FOLDER=/home/someone/projects/application/source/components",
        PRIVATE_KEY.replace("RSA PRIVATE KEY", "CERTIFICATE"),
    ],
)
def test_ordinary_values_are_left(text):
    assert secret_values(text) == set()


def test_a_value_is_masked_in_each_of_its_forms_and_at_any_place():
    value = 'p@ss"wörd/1'
    masker = Masker()
    masker.values.add([value, "8 chars!"])
    for form in (value, quote(value, safe=""), json.dumps(value)[1:-1], "8 chars!"):
        for before in ("", "-", "-p", "-p=", "abcd"):
            assert masker.mask(f"{before}{form}x") == f"{before}[masked secret value]x"


def test_a_random_value_is_masked_when_it_is_cut_short_but_a_word_of_it_is_not():
    random = noise(32)
    masker = Masker()
    masker.values.add([random, "application-password"])
    assert masker.mask(f"a={random[:14]}\n") == "a=[masked secret value]\n"
    assert masker.mask("application-name") == "application-name"
