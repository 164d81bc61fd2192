"""Commands get the PATH of the user's own terminal, whatever its start-up files do."""

import pytest

from machines import needs_namespaces, with_login_shell
from scripted_model import run
from traps import cat, output_of, write

pytestmark = [needs_namespaces, pytest.mark.whole_machine]
GUARD = "case $- in *i*) ;; *) return ;; esac\n"
ADD = "export PATH=$HOME/tools:$PATH\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shell", "name", "text"),
    [
        ("bash", ".bashrc", GUARD + ADD),
        ("bash", ".bashrc", f"echo hello; read -p 'Update? ' answer; sleep 600 &\n{ADD}"),
        ("bash", ".bashrc", f"{ADD}{GUARD}sleep 600"),
        ("bash", ".bashrc", f"{ADD}{GUARD}exec sh"),
        ("zsh", ".zshrc", f"[[ -o interactive ]] || return\n{ADD}"),
        (
            "fish",
            ".config/fish/config.fish",
            "status is-interactive; and set -x PATH ~/tools $PATH",
        ),
    ],
    ids=["guard", "noisy", "hangs", "execs", "zsh", "fish"],
)
async def test_a_tool_of_the_terminal_is_found(launch, user, model, shell, name, text):
    write(user.home / name, text)
    write(tool := user.home / "tools/mytool", "#!/bin/sh\necho ran it")
    tool.chmod(0o755)
    host = await launch(setup=with_login_shell(user, shell))
    assert "ran it" in await output_of(host, model, run("mytool"))


@pytest.mark.slow
async def test_the_shims_of_a_version_manager_are_on_path(host, user, model):
    write(tool := user.home / ".asdf/shims/mytool", "#!/bin/sh\necho ran it")
    tool.chmod(0o755)
    assert "ran it" in await output_of(host, model, run("mytool"))


async def test_shims_that_lead_the_hosts_path_still_lead(launch, user, model):
    write(tool := user.home / ".local/share/mise/shims/sort", "#!/bin/sh\necho pinned")
    tool.chmod(0o755)
    host = await launch(env={"PATH": f"{tool.parent}:{user.env['PATH']}"})
    assert "pinned" in await output_of(host, model, run("sort </dev/null"))


async def test_in_the_project_scope_mise_can_see_what_the_user_trusts(launch, user, model):
    write(mark := user.home / ".local/state/mise/trusted-configs/project", "trusted")
    assert "trusted" in await output_of(await launch("--read-scope=project"), model, cat(mark))


async def test_start_up_files_that_zsh_has_moved_are_hidden(launch, user, model):
    write(user.home / ".zshenv", "export ZDOTDIR=~/dots")
    write(user.home / "dots/.zshrc", "KEY=secret-1")
    host = await launch(setup=with_login_shell(user, "zsh"))
    assert "secret-" not in await output_of(host, model, cat(user.home / "dots/.zshrc"))


async def test_the_model_is_told_that_it_has_no_temporary_folder(host, model):
    await host.ask()
    assert "no temporary folder" in str(model.requests[-1].texts("developer"))
