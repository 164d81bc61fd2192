FROM python:3.13-slim-trixie

# Some tests are skipped without fish, make and zsh.
# Not bubblewrap: Codex would prefer Debian's to its own, and Debian's fails where /proc is masked.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends fish git make zsh \
    && rm -rf /var/lib/apt/lists/* \
    && pip install --no-cache-dir uv==0.13.15 \
    && useradd --create-home --shell /bin/bash dev

COPY --chmod=755 codex /usr/local/bin/codex
COPY --chmod=755 smoke /usr/local/bin/smoke

USER dev
# Made here, so that the volume that is mounted over it belongs to the user.
RUN mkdir /home/dev/.codex
# Outside the workspace, where it would replace the host's .venv.
ENV UV_PROJECT_ENVIRONMENT=/home/dev/venv
