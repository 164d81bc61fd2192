- id: codex-review
  name: Codex review
  description: Have Codex review the staged changes. Uses your Codex login and quota.
  entry: codex-discussion-mcp review --staged
  args: [--fail-on, P1]
  language: python
  pass_filenames: false
  always_run: true # A commit that only deletes files gives pre-commit none to name.
  require_serial: true
  stages: [pre-commit]
  minimum_pre_commit_version: "3.2.0"
