"""The namespace in which proofs run on Linux. Each trap has a control, in which it springs."""

import json
import os
import shlex
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from codex_discussion_mcp.sandbox.bubblewrap import Bubblewrap
from codex_discussion_mcp.supervisor import bounds
from host import eventually
from machines import (
    ORDINARY_USER,
    WITHOUT_OVERLAYS,
    in_a_container,
    mounted,
    needs_namespaces,
    with_masked_proc,
    with_small_disk,
)
from reviews import CHECK, FIX, proof_in, proved, proves, statuses
from scripted_rounds import proves_by_diff
from traps import contents, write

pytestmark = needs_namespaces
CONNECT = """
import json, socket, sys
for name, (family, address) in json.loads(sys.argv[1]).items():
    with socket.socket(family) as client:
        if client.connect_ex(address if isinstance(address, str) else tuple(address)) == 0:
            print(name)
print("tried")
"""


def python(code, *arguments):
    return shlex.join([sys.executable, "-c", code, *arguments])


@pytest.fixture
def replayed(cli, faulty):
    """Gives a command's output in a replay. `setup` prepares the process that opens the sandbox."""

    def replayed(command, setup=ORDINARY_USER, **flags):
        replay = f"import real_runs; real_runs.print_replay({command!r}, {flags!r})"
        return cli(setup=f"{setup}\n{replay}\nraise SystemExit").stdout

    return replayed


@pytest.fixture
def control(user):
    return lambda command: (
        subprocess.run(
            ["bash", "-c", command], cwd=user.project, env=user.env, capture_output=True, text=True
        ).stdout
    )


def test_no_socket_of_the_machine_is_reached(user, replayed, control, monkeypatch):
    write(user.project / ".gitignore", "ignored/\n*.sock")
    with ExitStack() as stack:
        places = {
            "home": user.home,
            "home/deep": user.home / ".docker/run",
            "project": user.project,
            "ignored": user.project / "ignored",
            "git": user.project / ".git/objects",
            "toolchain": user.root / "tools",
        }
        for parent in ("/tmp", "/var/tmp", "/dev/shm", "/run", "/opt", "/etc"):
            if os.access(parent, os.W_OK):
                places[parent] = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=parent)))
        user.env["PATH"] += f":{places['toolchain']}"
        tcp = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        addresses = {"tcp": (socket.AF_INET, tcp.getsockname())}
        for name, folder in [("abstract", None), *places.items()]:
            address = str(folder / "s.sock") if folder else f"\0trap-{os.getpid()}"
            if folder:
                folder.mkdir(parents=True, exist_ok=True)
            (listener := stack.enter_context(socket.socket(socket.AF_UNIX))).bind(address)
            listener.listen()
            addresses[name] = socket.AF_UNIX, address
        command = python(CONNECT, json.dumps(addresses))
        assert control(command).split() == [*addresses, "tried"]
        assert replayed(command) == "tried\n"


def test_a_replay_has_sockets_and_temporary_folders_of_its_own(replayed):
    code = (
        "import asyncio, multiprocessing, socket\n"
        "server = socket.create_server(('127.0.0.1', 0))\n"
        "socket.create_connection(server.getsockname())\n"
        "socket.socket(socket.AF_UNIX).bind('/tmp/own')\n"
        "asyncio.run(asyncio.to_thread(multiprocessing.Lock))\n"
        "open('/var/tmp/own', 'w')\n"
        "print('all work')"
    )
    assert replayed(python(code)) == "all work\n"


def test_what_no_namespace_separates_is_refused(replayed, control):
    code = (
        "import ctypes, errno, os\n"
        "libc = ctypes.CDLL(None, use_errno=True)\n"
        "keyctl = {'x86_64': 250, 'aarch64': 219}[os.uname().machine]\n"
        "for call in (lambda: libc.socket(40, 99, 0), lambda: libc.syscall(keyctl, 999)):\n"
        "    call()\n"  # Each is malformed, and so opens nothing.
        "    print(ctypes.get_errno() == errno.ENOSYS)"
    )
    assert control(python(code)).startswith("False")
    assert replayed(python(code)) == "True\nTrue\n"


@pytest.mark.parametrize("scope", ["disk", "project"])
async def test_no_hidden_file_or_variable_is_there(launch, user, model, faulty, control, scope):
    write(user.project / ".gitignore", "ignored/")
    hidden = [
        "~/.ssh/id",
        "~/.netrc",
        "~/notes/a.private",
        ".env",
        "ignored/a.pem",
        "tracked.private",
    ]
    for number, name in enumerate(hidden):
        write(user.project / name.replace("~", str(user.home)), f"secret-{number}\n")
    faulty("add", "tracked.private")
    write(user.home / "diary", "diary\n")
    user.env["KEY"] = "secret-key"
    command = (
        f"cat {' '.join(hidden)} ~/diary ~/.codex/codex-discussion/* 2>/dev/null; git diff HEAD; "
        "cat /proc/*/environ 2>/dev/null | grep -ao 'secret-...'; mv ~/notes ~/moved && cat "
        "~/moved/*; "
        "mv ~/moved ~/notes; echo looked"
    )
    assert control(command).count("secret-") > len(hidden)
    options = ["--deny-read=*.private", "--deny-read=~/notes/*.private", f"--read-scope={scope}"]
    model.script(*proves(proved("trap", command)))
    host = await launch(*options, setup=ORDINARY_USER)
    output = proof_in(await host.result(await host.review(prove=True)))["output"]
    assert "secret-" not in output
    assert "SQLite" not in output
    assert "looked" in output
    assert ("diary" in output) == (scope == "disk")


@pytest.mark.parametrize("setup", [ORDINARY_USER, ""], ids=["ordinary", "as it is"])
def test_writes_work_and_are_thrown_away(user, replayed, control, setup):
    write(user.project / ".gitignore", "ignored/")
    write(user.project / "ignored/a", "old")
    write(user.home / "folder/a", "old")
    paths = "notes.txt ignored/a ignored/b ~/folder/a ~/b .git/hook"
    command = (
        f"for f in {paths}; do echo new > $f; done; cat {paths}; grep CapEff /proc/self/status"
    )
    before = contents(user.project), contents(user.home / "folder")
    output = replayed(command, allow_read=["~/folder"], setup=setup)
    assert output == "new\n" * 6 + f"CapEff:\t{'0' * 16}\n"
    assert (contents(user.project), contents(user.home / "folder")) == before
    assert not (user.home / "b").exists()
    control(command)
    assert (user.home / "b").exists()


async def test_a_link_in_the_reviewed_state_leads_no_mount_astray(replay_of, user, git):
    (user.project / "app").symlink_to(user.home / "target")
    (user.home / "target").mkdir()
    git("add", ".")
    git("commit", "-qm", "link")
    (user.project / "app").unlink()
    write(user.project / "app/node_modules/a", "")
    write(user.project / "app/source", "")
    assert (await replay_of("echo ran", commit="HEAD"))["output"] == "ran\n"
    assert os.listdir(user.home / "target") == []


async def test_no_process_is_left(replayed):
    def left():
        return [p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == ["sleep", mark]]

    mark = f"600.{os.getpid()}"
    assert (
        replayed(f"setsid nohup sleep {mark} & sleep 0.2; cat /proc/*/comm | grep -c sleep")
        == "1\n"
    )
    await eventually(lambda: not left())


@pytest.mark.slow
async def test_a_proof_that_fills_the_disk_stops_only_itself(launch, user, model, faulty):
    (cache := user.home / ".cache").mkdir()
    fills = "head -c 38000000 /dev/zero > ~/big; sleep 600"
    model.script(*proves(proved("fills", fills), proved("real", CHECK, fix=FIX)))
    host = await launch(setup=with_small_disk(cache, "40m"))
    result = await host.result(await host.review(prove=True))
    assert result["status"] == "completed"
    assert statuses(result) == {"fills": "inconclusive", "real": "proven"}
    assert "fill the disk" in proof_in(result)["reason"]


@pytest.mark.slow
def test_a_home_with_a_mount_in_it_still_works(user, replayed):
    (user.home / "mounted").mkdir()
    write(user.home / ".ssh/id", "secret")
    write(user.home / "plain/a", "plain\n")
    setup = with_small_disk(user.home / "mounted", "1m")
    command = "cat ~/plain/a ~/.ssh/id 2>/dev/null; touch ~/new ~/plain/b && pwd | grep -c copies"
    assert replayed(command, read_scope="disk", setup=setup) == "plain\n0\n"


@pytest.mark.parametrize("then", [ORDINARY_USER, ""], ids=["ordinary", "as it is"])
def test_a_replay_in_a_container_has_sockets_and_no_hidden_file(user, replayed, then):
    write(user.project / ".gitignore", "ignored/")
    write(user.project / "ignored/a", "old\n")
    write(user.home / "folder/a", "old\n")
    write(user.home / "folder/deep/a.private", "secret\n")
    listens = python("import socket; socket.create_server(('127.0.0.1', 0)); print('listens')")
    paths = "ignored/a ~/folder/a"
    command = f"{listens}; ls -A ~/folder/deep; for f in {paths}; do echo new >> $f; cat $f; done"
    flags = {"allow_read": ["~/folder"], "deny_read": ["~/folder/deep/*.private"]}
    before = contents(user.project), contents(user.home / "folder")
    output = replayed(command, setup=in_a_container(user) + then, **flags)
    assert output.split() == ["listens", "old", "new", "old", "new"]
    assert (contents(user.project), contents(user.home / "folder")) == before


def test_a_replay_in_a_container_cannot_fill_the_memory_with_files(user, replayed):
    (user.home / "folder").mkdir()
    command = "stat --file-system --format='%b %S' ~/folder"
    output = replayed(command, allow_read=["~/folder"], setup=in_a_container(user))
    blocks, size = map(int, output.split())
    assert blocks * size == pytest.approx(psutil.virtual_memory().total / 4, rel=0.01)


@pytest.mark.slow
async def test_the_old_code_in_a_container_lacks_a_new_file(launch, user, model, faulty):
    model.script(*proves(proved("real", "! grep -qsx wrong value", fix=FIX)))
    host = await launch(setup=in_a_container(user))
    proof = proof_in(await host.result(await host.review(prove=True)))
    assert proof["status"] == "proven"
    assert proof["beforeChange"] == "passes"


def test_doctor_names_the_cure_for_a_masked_proc(cli, git):
    said = " ".join(cli("doctor", setup=with_masked_proc()).stdout.split())
    assert "can open no socket" in said
    assert "--security-opt systempaths=unconfined" in said


async def test_where_it_cannot_start_the_copy_is_used_and_doctor_says_why(
    cli, real_rounds, in_a_copy, model, faulty
):
    listens = python("import socket; socket.create_server(('127.0.0.1', 0))")
    model.script(
        *proves_by_diff(proved("socket", listens, fix=FIX), proved("real", CHECK, fix=FIX))
    )
    result = await real_rounds(prove=True)
    assert statuses(result) == {"socket": "inconclusive", "real": "proven"}
    assert "needed a socket" in proof_in(result)["reason"]
    assert (
        "can open no socket: The sandbox did not start: bwrap"
        in cli("doctor", setup=WITHOUT_OVERLAYS).stdout
    )


@pytest.mark.slow
async def test_a_sandbox_that_fails_later_is_no_failing_test(replay_of, user, faulty, monkeypatch):
    async def open_a_failing_one(copies, _):
        return Bubblewrap(copies, "false")

    monkeypatch.setattr(Bubblewrap, "open", open_a_failing_one)
    proof = await replay_of(f"touch {user.root}/ran; {CHECK}", fix=FIX)
    assert proof["status"] == "inconclusive"
    assert "did not start" in proof["reason"]
    assert not (user.root / "ran").exists()


def test_a_replay_builds_with_the_users_own_settings(user, replayed):
    settings = {"CGO_ENABLED": "0", "GOFLAGS": "-mod=vendor", "CFLAGS": "-O1", "RUSTFLAGS": "-g"}
    user.env |= settings | {"GOPROXY": "https://me:secret@proxy.invalid"}
    output = replayed("echo $CGO_ENABLED $GOFLAGS $CFLAGS $RUSTFLAGS $GOPROXY")
    assert output.split() == list(settings.values())


@pytest.mark.parametrize("setup", ["", ORDINARY_USER], ids=["as it is", "ordinary"])
def test_devices_and_kernel_settings_cannot_be_changed(replayed, control, setup):
    # It sets the mode that the device has already, so the control changes nothing.
    trap = "chmod 666 /dev/full && echo device; test -w /proc/sys/vm/max_map_count && echo kernel"
    assert replayed(f"echo x >/dev/null && echo usable; {{ {trap}; }} 2>&-", setup=setup) == (
        "usable\n"
    )
    if os.getuid() == 0:
        assert "device" in control(trap)


def test_the_kernel_would_end_a_replay_before_the_users_programs(replayed, control):
    assert replayed("cat /proc/self/oom_score_adj") == "1000\n"
    assert control("cat /proc/self/oom_score_adj") != "1000\n"


async def test_no_process_outside_the_sandbox_has_the_replays_variables(launch, model, faulty):
    model.script(*proves(proved("trap", "sleep 655")))
    host = await launch("--pass-env=MINE", env={"MINE": "my-value"})
    turn = await host.review(prove=True)
    (sleeper,) = await eventually(lambda: host.running("sleep"))
    outermost = next(p for p in sleeper.parents() if p.ppid() == host.pid)
    assert sleeper.environ()["MINE"] == "my-value"
    assert outermost.environ().keys() <= {"PWD", "SHLVL", "_"}
    assert "my-value" not in "".join(outermost.cmdline())
    await host.cancel(turn)


@pytest.mark.slow
async def test_a_replay_is_stopped_at_a_bound_that_names_itself(
    real_rounds, is_copy, model, faulty, monkeypatch
):
    monkeypatch.setattr(bounds, "MAX_PROCESSES", 30)
    monkeypatch.setattr(bounds, "MEMORY_SHARE", 200 * 2**20 / psutil.virtual_memory().total)
    reserving = python("import mmap, time; m = mmap.mmap(-1, 2**33); time.sleep(0.5)")
    model.script(
        *proves_by_diff(
            proved("forks", "for n in $(seq 40); do sleep 100 & done; wait"),
            proved("takes", python("import time; b = b'x' * 300 * 2**20; time.sleep(100)")),
            proved("only reserves", f"{reserving}; {CHECK}", fix=FIX),
        )
    )
    result = await real_rounds(prove=True)
    forks, takes, reserves = (each["proof"] for each in result["review"]["findings"])
    assert "number of processes. A run may have 30 processes" in forks["reason"]
    assert "stopped at the limit on memory" in takes["reason"]
    assert reserves["status"] == "proven"


@pytest.mark.slow
def test_dependencies_on_an_unusual_file_system_are_there(user, replayed):
    write(user.project / ".gitignore", "node_modules")
    (folder := user.project / "node_modules").mkdir()
    setup = mounted("ramfs", folder) + f"\nopen('{folder}/dep', 'w').write('installed')"
    assert replayed("cat node_modules/dep", setup=setup) == "installed"


def test_doctor_names_a_file_system_that_replays_do_not_see(cli, user, git):
    (folder := user.home / "share").mkdir()
    assert (
        f"{folder} (ramfs)"
        in cli("doctor", "--read-scope=disk", setup=mounted("ramfs", folder)).stdout
    )
