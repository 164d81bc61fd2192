"""An edit changes no byte outside our entry, and taking the entry out gives the file back."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from codex_discussion_mcp.cli.install.config_file import ConfigFile, UnsafeEditError

ENTRY = {"command": "c", "args": ["a", "b"], "env": {"K": "v"}}
gaps = st.sampled_from(["", " ", "\n  ", "\r\n\t", ' // a "}, \n', "/* ,]\n */"])
words = st.lists(st.sampled_from("abcd"), max_size=4)


@st.composite
def documents(draw, value):
    """`value` as people save it."""
    if not isinstance(value, dict | list):
        return draw(gaps) + json.dumps(value) + draw(gaps)
    if isinstance(value, list):
        parts = [draw(documents(each)) for each in value]
    else:
        parts = [f"{draw(documents(k))}:{draw(documents(v))}" for k, v in value.items()]
    last_comma = draw(st.sampled_from(["", ","])) if parts else ""
    opening, closing = "[]" if isinstance(value, list) else "{}"
    return f"{draw(gaps)}{opening}{','.join(parts)}{last_comma}{draw(gaps)}{closing}{draw(gaps)}"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("files")


def keeps(before, after):
    rest = iter(after)
    return all(character in rest for character in before)


@given(
    st.sampled_from(
        [{}, {"t": {}}, {"x": "//", "t": {"other": {"n": 1.5}}}, {"x": ["/*", "*/"]}]
    ).flatmap(documents)
)
def test_json_comes_back_to_the_byte(folder, text):
    (path := folder / "a.json").write_bytes(text.encode())
    ConfigFile(path).put("t", "ours", ENTRY)
    assert ConfigFile(path).get("t", "ours", kind=dict) == ENTRY
    assert keeps(text, path.read_bytes().decode())
    ConfigFile(path).take_out("t", "ours")
    assert path.read_bytes().decode() == text


@given(words.flatmap(lambda args: documents({"t": {"ours": {"args": args}, "z": 1}})), words)
def test_any_edit_of_a_list_keeps_every_comment(folder, text, args):
    (path := folder / "b.json").write_bytes(text.encode())
    ConfigFile(path).put("t", "ours", {"args": args})
    assert ConfigFile(path).get("t", kind=dict) == {"ours": {"args": args}, "z": 1}
    after = path.read_bytes().decode()
    assert [after.count(mark) for mark in ("// a", "/*")] == [text.count("// a"), text.count("/*")]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_toml_keeps_what_was_added_around_our_table(folder, newline):
    before, later = (
        "a = 1 # one\n".replace("\n", newline),
        "\n# mine\n[b]\nc = 2\n".replace("\n", newline),
    )
    (path := folder / "c.toml").write_bytes(before.encode())
    ConfigFile(path).put("t", "ours", ENTRY)
    path.write_bytes(path.read_bytes().replace(b'"a",', b'"a", # why') + later.encode())
    ConfigFile(path).put("t", "ours", ENTRY | {"args": ["a", "x", "y"], "new": True})
    assert b'"a", # why' in path.read_bytes()
    ConfigFile(path).take_out("t", "ours")
    assert path.read_bytes().decode() == before + later


def test_an_edit_that_would_change_another_setting_is_refused(tmp_path):
    text = (
        'note = """\n[mcp_servers.ours]\nkept\n"""\n[mcp_servers.ours]\ncommand = "a"\n[b]\nc = 1\n'
    )
    (file := tmp_path / "config.toml").write_text(text.replace('kept\n"""', '[kept]\n"""'))
    before = file.read_text()
    with pytest.raises(UnsafeEditError, match="would change other settings"):
        ConfigFile(file).take_out("mcp_servers", "ours")
    assert file.read_text() == before
