import threading
import time
from contextlib import closing
from email.utils import formatdate

import pytest

from rules.models.chat import MAX_REPLY, ChatClient, NoReply
from tests.support.chat_server import ChatServer, Response


def complete(*responses, timeout_s=30, max_retries=2):
    """The statuses of the attempts, or the fault; and when each request arrived."""
    script, arrivals = iter(responses), []

    def answer(request):
        arrivals.append(time.monotonic())
        return response() if callable(response := next(script)) else response

    with ChatServer(answer) as server:
        client = ChatClient(server.url + "/", None, timeout_s=timeout_s, max_retries=max_retries)
        with closing(client):
            try:
                return [attempt.status for attempt in client.complete(b"{}")], arrivals
            except NoReply as fault:
                return fault, arrivals


def test_a_retry_waits_as_long_as_the_server_asks():
    statuses, arrivals = complete(Response(429, headers={"Retry-After": "0.6"}), Response(200))
    assert (statuses, arrivals[1] - arrivals[0] >= 0.6) == ([429, 200], True)


@pytest.mark.parametrize("is_date", [False, True])
def test_a_wait_that_would_pass_the_time_limit_is_not_begun(is_date):
    header = formatdate(time.time() + 3600, usegmt=True) if is_date else "3600"
    fault, arrivals = complete(Response(429, b"slow\ndown", {"Retry-After": header}))
    assert (str(fault), len(arrivals)) == ("HTTP 429: slow down", 1)


def test_retries_back_off_and_end():
    fault, arrivals = complete(Response(503, headers={"Retry-After": "soon"}), None, Response(500))
    assert str(fault).startswith("HTTP 500")
    assert (arrivals[1] - arrivals[0] > 0.18, arrivals[2] - arrivals[1] > 0.37) == (True, True)


@pytest.mark.parametrize("status", [307, 400, 404, 501])
def test_nothing_else_is_retried_or_followed(status):
    fault, arrivals = complete(Response(status, headers={"Location": "/elsewhere"}))
    assert (str(fault).startswith(f"HTTP {status}"), len(arrivals)) == (True, 1)


def test_a_silent_server_is_left_at_the_time_limit():
    over = threading.Event()
    fault, _ = complete(lambda: over.wait(30) and None, timeout_s=0.2)
    over.set()
    assert "Timeout" in str(fault)


def test_a_reply_past_the_size_limit_is_refused():
    fault, _ = complete(Response(200, b" " * (MAX_REPLY + 1)))
    assert fault.is_malformed


@pytest.mark.parametrize("quoted", ["ab/cd+ef0123=", r"ab\/cd\u002Bef0123\u003d", r"ab\\/cd+ef0123\\u003d"])
def test_a_key_that_the_server_quotes_back_is_blanked_however_json_spells_it(monkeypatch, quoted):
    monkeypatch.setenv("TEST_KEY", "ab/cd+ef0123=")
    with ChatServer(lambda request: Response(400, f'"bad key {quoted}."'.encode())) as server:
        client = ChatClient(server.url, "TEST_KEY", timeout_s=30, max_retries=0)
        with closing(client), pytest.raises(NoReply) as caught:
            client.complete(b"{}")
    assert str(caught.value) == 'HTTP 400: "bad key <key>."'
