"""Passes on the real Codex's output, and notes when each turn ends. SIGUSR1 makes it go silent."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

signal.signal(signal.SIGUSR1, lambda *_: signal.pause())
with subprocess.Popen(sys.argv[1:], stdout=subprocess.PIPE) as codex:
    for line in codex.stdout:
        if b'"method":"turn/completed"' in line:
            Path(os.environ["TURN_END_FILE"]).write_text(str(time.monotonic()))
        sys.stdout.buffer.write(line)
        sys.stdout.buffer.flush()
