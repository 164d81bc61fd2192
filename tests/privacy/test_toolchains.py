"""Under the default scope, real toolchains in the user's home folder work, and their tokens stay.

Each set-up gives a command that fails until the project's file `value` says "right".
"""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from machines import WITHOUT_OVERLAYS
from reviews import finding, proof_in, proving, reports
from rig import FIFTH, REAL_HOME
from scripted_model import run
from traps import write

pytestmark = pytest.mark.toolchains

PYTHON = "import dependency; assert open('value').read() == 'right\\n'"
NODE = "require('dependency'); process.exit(+(fs.readFileSync('value', 'utf8') != 'right\\n'))"
WITHOUT_GRANTS = """
from codex_discussion_mcp.privacy import apply, toolchains
apply.find_toolchains = lambda *_: toolchains.Toolchains((), frozenset())
apply.interpreters_of = lambda *_: []
"""


def needs(name):
    found = shutil.which(name)
    if not found:
        pytest.skip(f"needs {name}")
    return Path(os.path.realpath(found))


def sh(user, script):
    done = subprocess.run(
        ["sh", "-ec", script], cwd=user.project, env=user.env, stdout=-1, stderr=-2
    )
    assert done.returncode == 0, done.stdout.decode()
    return done.stdout.decode().strip()


def on_path(user, folder):
    user.env["PATH"] = f"{folder}:{user.env['PATH']}"


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


def add_dependency(environment):
    write(next(environment.glob("lib/python3*/site-packages")) / "dependency.py", "")


def uv(user):
    """Its Python lies in uv's own folder, behind the link for a minor version."""
    managed = user.home / ".local/share/uv/python"
    skipped = shutil.ignore_patterns("test", "site-packages", "__pycache__", "*.a", "include")
    shutil.copytree(sys.base_prefix, managed / "cpython-full", symlinks=True, ignore=skipped)
    link(managed / "cpython-minor", managed / "cpython-full")
    link(user.home / ".local/bin/uv", needs("uv"))
    on_path(user, user.home / ".local/bin")
    write(user.project / "pyproject.toml", '[project]\nname = "a"\nversion = "1"\n')
    sh(user, f"uv sync --offline --python {managed}/cpython-minor/bin/python3")
    add_dependency(user.project / ".venv")
    write(user.home / ".config/uv/uv.toml", "# secret-1")
    return f'uv run python -c "{PYTHON}"'


def poetry(user):
    needs("poetry")
    write(user.project / "pyproject.toml", "[tool.poetry]\npackage-mode = false\n")
    write(user.home / ".config/pypoetry/auth.toml", "# secret-1")
    sh(user, "poetry run true")
    add_dependency(Path(sh(user, "poetry env info --path")))
    return f'poetry run python -c "{PYTHON}"'


def pdm(user):
    """Its editable install names the project's own sources, and so does `.pdm-python`."""
    needs("pdm")
    write(user.project / "pyproject.toml", '[project]\nname = "a"\nversion = "1"\n')
    write(user.project / "src/own.py", "")
    sh(user, f"{sys.executable} -m venv --without-pip .venv; PDM_CHECK_UPDATE=0 pdm use -f .venv")
    write(next(user.project.glob(".venv/lib/*/site-packages")) / "a.pth", f"{user.project}/src")
    value = "(pathlib.Path(own.__file__).parents[1] / 'value').read_text()"
    return f"pdm run python -c \"import own, pathlib; assert {value} == 'right\\n'\""


def mise(user):
    needs("mise")
    write(
        user.home / ".config/mise/config.toml", '[env]\nEDITOR = "vim"\nA_TOKEN = "secret-1-abc"\n'
    )
    write(user.project / "mise.toml", '[env]\nWANTED = "right"\n')
    sh(user, "mise trust")
    return "mise exec -- sh -c 'grep -qx \"$WANTED\" value'"


def conda(user):
    needs("conda")
    environment = user.home / ".conda/envs/mine"
    sh(user, f"conda create --offline --yes --prefix {environment}")
    write(environment / "bin/check", "#!/bin/sh\ngrep -qx right value")
    (environment / "bin/check").chmod(0o755)
    write(environment / "etc/conda/activate.d/keys.sh", "export MY_TOKEN=secret-1")
    return f"{environment}/bin/check && conda --version"


def nvm(user):
    """Nvm itself downloads Node, so this puts the machine's Node where nvm would."""
    version = user.home / ".nvm/versions/node/v1"
    (version / "bin").mkdir(parents=True)
    shutil.copy(needs("node"), version / "bin/node")
    write(version / "lib/node_modules/dependency/index.js", "")
    write(version / "etc/npmrc", "//example.invalid/:_authToken=secret-1")
    on_path(user, version / "bin")
    user.env["NODE_PATH"] = str(version / "lib/node_modules")
    return f'node -e "{NODE}"'


def pnpm(user):
    needs("pnpm")
    write(user.root / "package/package.json", '{"name": "dependency", "version": "1.0.0"}')
    write(user.root / "package/index.js", "")
    manifest = {"name": "a", "scripts": {"test": f'node -e "{NODE}"'}}
    write(user.project / "package.json", json.dumps(manifest))
    write(user.project / "pnpm-workspace.yaml", "verifyDepsBeforeRun: error\n")
    sh(user, "tar -C .. -czf dependency.tgz package; pnpm add --offline ./dependency.tgz")
    write(user.home / ".npmrc", "# secret-1")
    return "pnpm test"


def cargo(user):
    needs("cargo")
    user.env["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME", str(REAL_HOME / ".rustup"))
    write(user.project / "Cargo.toml", '[package]\nname = "a"\nversion = "1.0.0"\n')
    test = '#[test]\nfn a() { assert_eq!(include_str!("../value"), "right\\n") }'
    write(user.project / "src/lib.rs", test)
    write(user.home / ".cargo/config.toml", '[registry]\ntoken = "secret-1"')
    return "cargo test"


def go(user):
    """Its dependency is in the module cache. GOPATH also has another of the user's projects."""
    needs("go")
    versions = user.root / "proxy/example.invalid/dependency/@v"
    write(versions / "v1.0.0.mod", "module example.invalid/dependency\n")
    write(versions / "v1.0.0.info", '{"Version": "v1.0.0"}')
    with zipfile.ZipFile(versions / "v1.0.0.zip", "w") as archive:
        archive.writestr("example.invalid/dependency@v1.0.0/a.go", "package dependency")
    write(user.project / "go.mod", "module a\n\ngo 1.21\n")
    source = """package main
        import ("os"; _ "example.invalid/dependency")
        func main() { if v, _ := os.ReadFile("value"); string(v) != "right\\n" { os.Exit(1) } }"""
    write(user.project / "main.go", source)
    user.env |= {"GOPATH": str(user.home / "go"), "GOFLAGS": "-modcacherw"}
    fetch = f"GONOSUMDB=* GOPROXY=file://{user.root}/proxy go get example.invalid/dependency@v1.0.0"
    sh(user, f"{fetch}; go build -o /dev/null .")
    write(user.home / "go/src/other/notes", "secret-1")
    return "go run ."


def maven(user):
    """Its parent project is in the local repository, so it needs no plugin."""
    needs("mvn")
    coordinates = "<groupId>g</groupId><artifactId>parent</artifactId><version>1</version>"
    project = "<project><modelVersion>4.0.0</modelVersion>{}</project>"
    parent = project.format(f"{coordinates}<packaging>pom</packaging>")
    write(user.home / ".m2/repository/g/parent/1/parent-1.pom", parent)
    own = f"<parent>{coordinates}</parent><artifactId>a</artifactId>"
    write(user.project / "pom.xml", project.format(own))
    write(user.home / ".m2/settings.xml", "<settings><!-- secret-1 --></settings>")
    return "mvn -q -o -Duser.home=$HOME validate && grep -qx right value"


def nix_profile(user):
    """A profile is a chain of links into a store. This store is a plain folder."""
    write(tool := user.root / "store/tool/bin/check", "#!/bin/sh\ngrep -qx right value")
    tool.chmod(0o755)
    link(user.root / "store/profile/bin/check", tool)
    link(user.home / ".local/state/nix/profiles/profile-1-link", user.root / "store/profile")
    link(user.home / ".local/state/nix/profiles/profile", "profile-1-link")
    link(user.home / ".nix-profile", user.home / ".local/state/nix/profiles/profile")
    on_path(user, user.home / ".nix-profile/bin")
    write(user.home / ".config/nix/nix.conf", "access-tokens = github.com=secret-1")
    return "check"


@pytest.mark.parametrize("set_up", [uv, poetry, conda, nvm, pnpm, cargo, go, maven, nix_profile])
async def test_a_proof_runs_and_no_token_is_sent(launch, user, model, git, set_up):
    write(user.project / ".gitignore", ".venv\nnode_modules\ntarget\n")
    command = set_up(user)
    git("add", ".")
    git("commit", "-qm", "set up")
    write(user.project / "value", "wrong\n")

    async def proof(**how):
        model.script(*proving(command, fix="echo right > value"), reports(finding(proof="proof-1")))
        host = await launch(**how)
        return proof_in(await host.result(await host.review(prove=True)))

    searching = "grep -rhIs 'secret-[0-9]' ~/.c* ~/.n* ~/.m2 ~/go || true"
    assert "secret-1" in sh(user, searching)
    model.script(run(searching, yield_time_ms=30_000))
    found = await proof()
    assert found["status"] == "proven", (found["reason"], found["output"])
    assert "secret-1" not in json.dumps([request.body for request in model.requests])
    assert (await proof(setup=WITHOUT_GRANTS))["status"] == "inconclusive"


@pytest.mark.parametrize("set_up", [pnpm, poetry, pdm, mise])
async def test_a_proof_runs_in_a_copy(launch, releases, user, model, git, set_up):
    write(user.project / ".gitignore", ".venv\nnode_modules\n.pdm-python\n")
    command = set_up(user)
    git("add", ".")
    git("commit", "-qm", "set up")
    write(user.project / "value", "wrong\n")

    async def proof(**how):
        model.script(*proving(command, fix="echo right > value"), reports(finding(proof="proof-1")))
        host = await launch(**how)
        return proof_in(await host.result(await host.review(prove=True)))

    found = await proof(setup=WITHOUT_OVERLAYS)
    assert found["status"] == "proven", (found["reason"], found["output"])
    control = releases[FIFTH].with_setup(WITHOUT_OVERLAYS)
    assert (await proof(command=control))["status"] == "inconclusive"


@pytest.mark.parametrize(
    ("set_up", "command"),
    [
        (pnpm, "pnpm --version"),
        (nvm, "node -v"),
        (nix_profile, "check || [ $? = 1 ]"),
        (go, "go version"),
        (mise, "mise exec -- true"),
    ],
)
async def test_codexs_own_commands_start_them(launch, user, model, git, set_up, command):
    set_up(user)
    write(user.project / "value", "wrong\n")
    model.script(run(f"{command} && echo started", yield_time_ms=30_000))
    await (await launch()).ask()
    assert model.requests[-1].command_output.endswith("started")
