"""The signals that stop us."""

import asyncio
import signal
from collections.abc import Callable


def on_stop_signal(stop: Callable[[], object]) -> None:
    under_nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
    for number in [signal.SIGINT, signal.SIGTERM, *([] if under_nohup else [signal.SIGHUP])]:
        asyncio.get_running_loop().add_signal_handler(number, stop)
