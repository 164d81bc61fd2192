import os

import pytest


@pytest.fixture(scope="module", autouse=True)
def scratch_home(tmp_path_factory):
    """These tests run our code in their own process."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [
            name for name in os.environ if name.startswith(("XDG_", "GIT_", "CODEX_HOME"))
        ]:
            patch.delenv(name)
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        yield
