"""A model of the provider's prompt cache: an exact common start, under one cache key."""

import json
import os
from dataclasses import dataclass


@dataclass(frozen=True)
class Cost:
    sent: int  # In bytes.
    uncached: int
    keys: int


def prompt_of(request):
    """All that the model reads, in the order in which OpenAI documents it as cached."""
    body = request.body
    schema = (body.get("text") or {}).get("format")
    items = [without_metadata(item) for item in body["input"]]
    parts = [body["model"], schema, body.get("tools"), body.get("instructions"), *items]
    return "".join(json.dumps(part, ensure_ascii=False) for part in parts).encode()


def without_metadata(item):
    return {k: v for k, v in item.items() if k != "id" and not k.startswith("internal_")}


def cost_of(requests, skipped=0):
    """The cost of all requests but the first `skipped`, which only fill the cache."""
    prompts = [(request.body["prompt_cache_key"], prompt_of(request)) for request in requests]
    sent = uncached = 0
    for number, (key, prompt) in enumerate(prompts[skipped:], skipped):
        earlier = [other for other_key, other in prompts[:number] if other_key == key]
        starts = [os.path.commonprefix([prompt, other]) for other in earlier]  # noqa: RUF071
        cached = max(map(len, starts), default=0)
        sent += len(prompt)
        uncached += len(prompt) - cached
    return Cost(sent, uncached, len({key for key, _ in prompts[skipped:]}))
