import ast
import re
from pathlib import Path

import codex_discussion_mcp

PACKAGE = Path(codex_discussion_mcp.__file__).parent
LAYERS = """
    __main__ cli display rendering install hooks server api conclusion review proofs sandbox
    discussion store turn domain access git supervisor codex base __init__
""".split()  # noqa: SIM905
CODEXS_OWN_NAMES = re.compile(
    r"(?i)preview|approvals_?reviewer|review_model|enteredReview|reviewDomains"
)


def imports():
    """Each layer, with each dotted name that it imports."""
    for path in PACKAGE.rglob("*.py"):
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert not getattr(node, "level", 0), f"{path} has a relative import"
                source = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((layer, f"{source}{alias.name}".split(".")) for alias in node.names)


def test_imports_go_down_only():
    edges = {
        (layer, name[1])
        for layer, name in imports()
        if name[0] == PACKAGE.name and name[1:] and name[1] in LAYERS
    }
    assert ("server", "api") in edges
    assert not {(edge, "discussion") for edge in ("server", "cli")} & edges
    assert not {edge for edge in edges if LAYERS.index(edge[0]) > LAYERS.index(edge[1])}


def test_the_large_libraries_each_stay_in_one_layer():
    users = {(name[0], layer) for layer, name in imports() if name[0] in ("mcp", "psutil", "rich")}
    assert users == {("mcp", "server"), ("psutil", "supervisor"), ("rich", "display")}


def test_every_module_has_its_place_in_the_order():
    assert {layer for layer, _ in imports()} <= set(LAYERS)


def test_the_general_layers_do_not_know_that_reviews_exist():
    for layer in ("discussion", "codex"):
        for path in (PACKAGE / layer).glob("*.py"):
            text = CODEXS_OWN_NAMES.sub("", path.read_text())
            assert not re.findall(r"(?i)review|finding|proof", text), path


def test_only_the_store_knows_earlier_releases():
    assert {layer for layer, name in imports() if "migrations" in name} == {"store"}
    for path in PACKAGE.rglob("*.py"):
        if "migrations" not in path.parts:
            assert not re.findall(r"(?i)releases? 0\.\d", path.read_text()), path
