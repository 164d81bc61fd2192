name: codex-versions

on:
  schedule:
    - cron: "17 4 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  tests:
    strategy:
      fail-fast: false
      matrix:
        codex: ["0.164.0", latest]
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # The tests run the last release from git's history.
      - uses: astral-sh/setup-uv@v7
      - name: Allow the user namespaces that Codex's sandbox needs
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      # First, because the executor's interface is experimental and the most likely to change.
      - name: The gate
        run: scripts/test-codex-version ${{ matrix.codex }} tests/gate
      - name: All other tests
        run: scripts/test-codex-version ${{ matrix.codex }} --ignore tests/gate
