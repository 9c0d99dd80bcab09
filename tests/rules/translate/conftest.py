import pytest

from tests.support.chat_server import ChatServer
from tests.support.translators import Job, translating


@pytest.fixture
def job(starter):
    return Job(starter)


@pytest.fixture
def server():
    with ChatServer(translating()) as started:
        yield started
