import json
from importlib import metadata

import lock_wheels
from codex_discussion_mcp import __version__

LOCK = json.loads(lock_wheels.LOCK.read_text())


def test_the_flakes_lock_is_current():
    assert LOCK["inputs"] == lock_wheels.inputs(), "run: uv run scripts/lock_wheels.py"


def test_where_uv_resolves_a_locked_version_it_gets_the_locked_wheel():
    pairs = [
        ({"file": locked["file"], "sha256": locked["sha256"]}, wheel)
        for system, package, wheel in lock_wheels.resolve()
        if (locked := LOCK["systems"][system].get(package["name"]))
        and locked["version"] == package["version"]
    ]
    assert pairs
    assert [locked for locked, resolved in pairs if locked != resolved] == []


def test_the_tests_run_the_flakes_codex():
    locked = {system["openai-codex-cli-bin"]["version"] for system in LOCK["systems"].values()}
    assert locked == {metadata.version("openai-codex-cli-bin")}


def test_every_plugin_has_the_packages_version():
    """A host updates a plugin only when its version changes."""
    for name in (".claude-plugin/plugin.json", "plugin.json", "gemini-extension.json"):
        assert json.loads((lock_wheels.ROOT / name).read_text())["version"] == __version__
