"""Whether Codex really looked: its citations, checked against the files."""
