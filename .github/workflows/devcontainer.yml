name: devcontainer

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  tests:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # The tests run the last release from git's history.
          persist-credentials: false # The script copies .git into the container.
      - name: Allow the user namespaces that Codex's sandbox needs
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: scripts/test-devcontainer -rs
