import json
import random
import string

import pytest

from codex_discussion_mcp.masking.masker import Masker
from codex_discussion_mcp.masking.values import secret_values

MASK = "[masked password]"
PLACES = [
    'url = "postgres://app:{}@db:5432/a"',
    "redis://:{}@[::1]",
    "smtp://me@example.invalid:{}@mail",
    '"mysql://"+user+":{}@"+host',
    "http://proxy:80/?to=redis://app:{}@db",
]


@pytest.mark.parametrize(
    "password",
    [
        *("password", "p@ss:w0rd!", "%24ecret", "비밀번호", "$ecr3t", "$uper@123"),
        *("ab/c+d==", "a/b!c", "/x7Kq9Zp", "12/x7Kq9Zp", "p@ss/word", "ends/"),
        *("it's", 'a"b`c', "'x9", "a<b>c", "'quoted'", "p@ss'word"),
        *(
            "1234",
            "12/25/1990",
            "/word",
            "1234#abc",
            "1234?abc",
            "12'x",
            "12;x",
            "{a}@{b}",
            "{x7Kq9Zp}",
        ),
    ],
)
def test_a_password_is_masked_whole(password):
    for place in PLACES:
        assert Masker().mask(place.format(password)) == place.format(MASK)


@pytest.mark.parametrize("others", ["+/", string.punctuation])
def test_a_generated_password_is_masked_whole(others):
    chance = random.Random(0)
    for _ in range(1000):
        password = "".join(chance.choices(string.ascii_letters + string.digits + others, k=20))
        place = chance.choice(PLACES)
        assert Masker().mask(place.format(password)) == place.format(MASK)


@pytest.mark.parametrize(
    "text",
    [
        "postgres://app:${PASSWORD}@db",
        "f'redis://:{password}@db'",
        "f\"redis://:{env['PASSWORD']}@db\"",
        "redis://app:<password>@db",
        'redis://app:"$PASSWORD"@db',
        '"redis://app:"+config.password+"@db"',
        "git+https://${USER}:${TOKEN}@example.invalid/owner/repo@v1",
        "ssh://git@example.invalid:22/a",
        "http://localhost:5173/@vite/client",
        "http://[::1]:5173/@vite/client",
        "http://web:80/users/a@b",
        "file://C:/app/node_modules/@types/node",
        '{"origin":"http://web:80","user":"a@b"}',
        '[{"origin":"http://web"},{"user":"a@b"}]',
        json.dumps('["http://web:80","a@b"]'),
    ],
)
def test_a_url_with_no_password_is_left_alone(text):
    assert Masker().mask(text) == text


def test_the_mask_ends_with_its_own_url():
    text = '{"a":"redis://:%s@one,redis://:%s@two","user":"a@b"}'
    assert Masker().mask(text % ("first", "second")) == text % (MASK, MASK)


def test_each_reading_of_a_hidden_files_password_is_a_secret():
    values = secret_values("REPO=https://me:x7Kq9Zp2@example.invalid/repo@v1")
    assert values == {"x7Kq9Zp2", "x7Kq9Zp2@example.invalid/repo"}
