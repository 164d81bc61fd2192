"""The packages' real imports, also those inside functions."""

import ast
import subprocess
import sys
from collections import Counter
from functools import cache
from pathlib import Path

import pytest

import codex_discussion_mcp

PACKAGE = Path(codex_discussion_mcp.__file__).parent
ABOVE_THE_CORE = ["__main__", "cli", "server", "hooks", "api", "review", "sandbox"]
CORE = [
    *("discussion", "store", "gate", "privacy", "git", "supervisor", "codex", "masking", "util"),
    "__init__",
]
LAYERS = ABOVE_THE_CORE + CORE


@cache
def trees():
    """The parsed sources. Every worker imports this file, so they are parsed only on demand."""
    files = PACKAGE.rglob("*.py")
    return {path.relative_to(PACKAGE): ast.parse(path.read_bytes()) for path in files}


def imports():
    """Each file, with the parts of each dotted name that it imports."""
    for path, tree in trees().items():
        for node in ast.walk(tree):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert not getattr(node, "level", 0), f"{path} has a relative import"
                source = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((path, f"{source}{alias.name}".split(".")) for alias in node.names)


def layer_of(path):
    return path.parts[0].removesuffix(".py")


@cache
def edges():
    return {
        (layer_of(path), name[1])
        for path, name in imports()
        if name[0] == PACKAGE.name and name[1:] and name[1] in LAYERS
    }


def test_every_module_has_its_place_in_the_order():
    assert set(map(layer_of, trees())) == set(LAYERS)


def test_imports_go_down_only_so_the_core_knows_nothing_above_it():
    assert ("review", "discussion") in edges()
    assert not {edge for edge in edges() if LAYERS.index(edge[0]) > LAYERS.index(edge[1])}


def test_the_server_and_the_command_line_go_through_the_api():
    assert not {("server", "discussion"), ("cli", "discussion")} & edges()


def test_the_large_libraries_each_stay_in_one_folder():
    large = ("mcp", "psutil", "rich", "websockets")
    users = {(name[0], str(path.parent)) for path, name in imports() if name[0] in large}
    assert users == {
        ("mcp", "server"),
        ("psutil", "supervisor"),
        ("rich", "cli/output"),
        ("websockets", "gate"),
    }


@pytest.mark.parametrize("module", ["cli.commands.serve", "cli.hook_input"])
def test_the_handshake_and_a_tool_event_do_not_load_the_gate(module):
    code = f"import sys, codex_discussion_mcp.{module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert f"codex_discussion_mcp.{module}" in loaded
    assert {"codex_discussion_mcp.gate", "websockets"}.isdisjoint(loaded)


def test_no_two_classes_share_a_name():
    nodes = [node for tree in trees().values() for node in tree.body]
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1 and name[0] != "_"] == []
