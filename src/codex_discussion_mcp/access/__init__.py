"""What Codex may see."""
