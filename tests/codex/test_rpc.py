import asyncio

import pytest

from codex_discussion_mcp.codex import rpc


@pytest.fixture
def faults():
    return []


@pytest.fixture
def connection(faults, monkeypatch):
    monkeypatch.setattr(rpc, "MAX_LINE_BYTES", 100)
    return rpc.Connection(lambda data: None, lambda method, params: None, faults.append)


async def requests(connection, count):
    tasks = [asyncio.create_task(connection.request("m", {})) for _ in range(count)]
    await asyncio.sleep(0)
    return tasks


async def test_answers_may_come_in_any_order(connection):
    first, second = await requests(connection, 2)
    connection.feed(b'{"id":2,"result":{"n":2}}\n{"id":1,"result":{"n":1}}\n')
    assert await first == {"n": 1}
    assert await second == {"n": 2}
    assert not connection.has_abandoned_request


async def test_an_oversized_answer_fails_only_its_request(connection, faults):
    first, second = await requests(connection, 2)
    connection.feed(b'{"id":1,"result":{"x":"' + b"x" * 200 + b'"}}\n{"id":2,"result":{}}\n')
    with pytest.raises(rpc.TooLongError):
        await first
    assert await second == {}
    assert faults == []


async def test_a_cancelled_request_marks_the_connection(connection):
    (request,) = await requests(connection, 1)
    request.cancel()
    await asyncio.wait([request])
    assert connection.has_abandoned_request
