"""Output that arrives in any pieces is masked as the whole text is."""

from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from codex_discussion_mcp.masking.masker import MAX_HELD_CHARACTERS, MaskedStream, Masker
from made_up_keys import GITHUB, OPENAI, PRIVATE_KEY, PRIVATE_KEY_LINES

VALUES = ["Tr0ub4dor&3", "비밀번호는비밀입니다1"]
PHRASE = "correct horse battery"
SECRETS = {
    GITHUB: [GITHUB[4:12]],
    f"{OPENAI[:30]}\x1b[1;31m{OPENAI[30:]}\x1b[0m": [OPENAI[8:16], OPENAI[-8:]],
    PRIVATE_KEY: [line[1:9] for line in PRIVATE_KEY_LINES],
    PRIVATE_KEY_LINES[0]: [PRIVATE_KEY_LINES[0][1:9]],
    "redis://:in-a-url@host": ["in-a-url"],
    "redis://:it's-quoted@host": ["s-quoted"],
    **{value: [value[:4], value[-4:]] for value in VALUES},
}
FILLERS = ["word", "한글 🙂", "-----", "sk-", "\x1b[0m", "\0", '"', "x" * 100]
PUBLIC_KEY = PRIVATE_KEY.replace("PRIVATE", "PUBLIC")


def masker_of(*values):
    masker = Masker()
    masker.values.add(values)
    return masker


def streamed(masker, data, cuts):
    places = sorted({0, len(data), *(cut % (len(data) + 1) for cut in cuts)})
    stream = MaskedStream(masker)
    return b"".join(stream.feed(data[a:b]) for a, b in pairwise(places)) + stream.close()


def texts(pieces):
    separated = st.tuples(st.sampled_from(pieces), st.sampled_from([" ", "\n", "\r\n", "\t"]))
    return st.lists(separated.map("".join), max_size=12).map("".join)


CUTS = st.lists(st.integers(0, 20_000), max_size=60)


@given(texts([*SECRETS, *FILLERS, PHRASE]), CUTS, st.booleans())
@settings(max_examples=200)
def test_no_secret_gets_through_in_any_pieces(text, cuts, has_phrase):
    masker = masker_of(*VALUES, *[PHRASE] * has_phrase)
    sent = streamed(masker, text.encode(), cuts).decode()
    signs = [sign for each in SECRETS.values() for sign in each] + ["horse"] * has_phrase
    assert [sign for sign in signs if sign in sent] == []
    assert sent == masker.mask(text)


@given(st.binary(max_size=300) | texts([*FILLERS, PUBLIC_KEY]).map(str.encode), CUTS)
@settings(max_examples=200)
def test_output_without_a_secret_arrives_byte_for_byte(data, cuts):
    assert streamed(masker_of(*VALUES), data, cuts) == data


def test_one_byte_at_a_time():
    text = " ".join([*SECRETS, PHRASE])
    masker = masker_of(*VALUES, PHRASE)
    assert streamed(masker, text.encode(), range(len(text.encode()))).decode() == masker.mask(text)


def test_only_the_last_word_waits():
    stream = MaskedStream(Masker())
    assert [stream.feed(b"Your name: Ki"), stream.close()] == [b"Your name: ", b"Ki"]


def test_one_endless_word_is_passed_on_with_its_keys_masked():
    masker = Masker()
    stream = MaskedStream(masker)
    data = f'"{GITHUB}",'.encode() * 5000
    sent = b"".join(stream.feed(data[start : start + 999]) for start in range(0, len(data), 999))
    rest = stream.close()
    assert len(rest) < 2 * MAX_HELD_CHARACTERS
    assert (sent + rest).decode() == masker.mask(data.decode())
