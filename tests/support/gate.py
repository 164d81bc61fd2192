import threading

from host import PATIENCE
from scripted_model import say


class Gate(threading.Event):
    """Holds a scripted response until the test sets it."""

    def pause(self, request):
        self.wait(PATIENCE * 2)
        return []

    def say(self, first, rest=""):
        return say(first + rest, delta_size=len(first), after_delta=lambda: self.pause(None))
