"""Runs the command in a fork of a process that has imported it, which saves a second a start."""

import asyncio
import copy
import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
import tempfile
from multiprocessing import forkserver
from multiprocessing.reduction import DupFd
from unittest.mock import patch

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["forked", "loaded"])


class Release:
    """An earlier release's sources. In a fork they replace ours, and share the loaded libraries."""

    def __init__(self, sources, setup=""):
        self.variables = {"PYTHONPATH": str(sources)}  # For a hook entry to run this release.
        self.setup = (
            "import sys\n"
            "sys.dont_write_bytecode = False\n"  # Each fork would compile the sources again.
            "for name in [name for name in sys.modules if name.startswith('codex_discussion')]:\n"
            "    del sys.modules[name]\n"
            f"sys.path.insert(0, {str(sources)!r})\n"
            "import codex_discussion_mcp\n"
            f"assert codex_discussion_mcp.__file__.startswith({str(sources)!r})\n"
            f"{setup}"
        )

    def with_setup(self, setup):
        """The same release, in whose forks this code runs too."""
        release = copy.copy(self)
        release.setup = f"{self.setup}\n{setup}"
        return release


def fork(words, env, cwd, streams, setup=""):
    """`streams` are the descriptors of stdin, stdout and stderr. The code `setup` runs first."""
    if os.environ.get("ORDINARY_USER"):
        setup += "\nimport machines; machines.become_ordinary()"
    with patch.dict(os.environ, PYTHONPATH=os.path.dirname(__file__)):
        forkserver.ensure_running()  # It ignores our sys.path, and a preload that it cannot find.
    arguments = list(map(str, words)), env, cwd, list(map(_Descriptor, streams)), setup
    process = _context.Process(target=_run, args=arguments)
    process.start()
    return process


def run(words, env, cwd, stdin, setup, timeout):
    """Like `subprocess.run`."""
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        with tempfile.TemporaryFile() as given:
            given.write(stdin)
            given.seek(0)
            process = fork(words, env, cwd, [file.fileno() for file in (given, out, err)], setup)
        process.join(timeout)
        process.kill()
        out.seek(0)
        err.seek(0)
        return subprocess.CompletedProcess(words, process.exitcode, out.read(), err.read())


class Piped:
    """Like asyncio's `Process`."""

    @classmethod
    async def start(cls, words, env, cwd, setup):
        self, loop = cls(), asyncio.get_running_loop()
        (their_in, our_out), (our_in, their_out) = os.pipe(), os.pipe()
        self._process = fork(words, env, cwd, [their_in, their_out, 2], setup)
        os.close(their_in)
        os.close(their_out)
        self.pid, self.stdout = self._process.pid, asyncio.StreamReader(limit=2**24)
        reading = asyncio.StreamReaderProtocol(self.stdout)
        await loop.connect_read_pipe(lambda: reading, os.fdopen(our_in, "rb"))
        self.stdin, _ = await loop.connect_write_pipe(asyncio.Protocol, os.fdopen(our_out, "wb"))
        self.kill, self.terminate = self._process.kill, self._process.terminate
        return self

    def send_signal(self, number):
        os.kill(self.pid, number)

    async def wait(self):
        while self._process.exitcode is None:
            await asyncio.sleep(0.01)
        return self._process.exitcode


class _Descriptor(int):
    def __reduce__(self):
        return _received, (DupFd(int(self)),)


def _received(descriptor):
    return descriptor.detach()


def _run(words, env, cwd, streams, setup):
    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
        os.close(descriptor)
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The tests may run under nohup.
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    sys.argv = words
    exec(f"from codex_discussion_mcp.util import timing\n{setup}", {})
    runpy.run_module("codex_discussion_mcp")
