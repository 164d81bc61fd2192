"""Keys of real formats that open nothing. They are built here, so that no scanner flags a file."""

import random
import string

_random = random.Random(0)


def noise(length, alphabet=string.ascii_letters + string.digits):
    return "".join(_random.choices(alphabet, k=length))


GITHUB = f"ghp_{noise(36)}"
OPENAI = f"sk-proj-{noise(60)}_{noise(60)}"
PRIVATE_KEY_LINES = [*(f"{noise(30)}+{noise(20)}/{noise(12)}" for _ in range(20)), f"{noise(14)}=="]
_EDGE = "-----{} RSA PRIVATE " + "KEY-----"
PRIVATE_KEY = "\n".join([_EDGE.format("BEGIN"), *PRIVATE_KEY_LINES, _EDGE.format("END"), ""])
