"""How Codex's refusals are worded for the user. No process runs."""

from codex_discussion_mcp.codex.refusals import translate
from codex_discussion_mcp.gate.check import PROVIDER


def test_a_codex_that_refuses_the_trials_provider_is_to_be_updated():
    said = f"This chat uses {PROVIDER}, but your current provider is openai. Switch to {PROVIDER}."
    message = translate("turn/start", said).message
    assert "Update Codex" in message
    assert "Switch" not in message
