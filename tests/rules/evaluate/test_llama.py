import pytest

import bfcl
from tests.rules.evaluate.conftest import read_transcripts


@pytest.mark.real
def test_a_real_llama_cpp_server_is_scored_end_to_end(starter, tmp_path):
    from tests.support.llama import llama_server

    options = {
        "model": "smollm2",
        "limit": 3,
        "concurrency": 1,
        "store": starter.store,
        "out": tmp_path / "scores",
    }
    options |= {"inference": {"max_tokens": 64}, "overrides": {"scoring.extra_calls": 1}}
    with llama_server() as url:
        result = bfcl.evaluate(starter.out, base_url=url, **options)
    [candidate], episodes = result.candidates, [each.episode for each in read_transcripts(options["out"])]
    assert (result.status, candidate.successful_tasks + candidate.failed_tasks) == ("complete", 3)
    assert candidate.usage.completion_tokens > 0
    # The server parsed a call, the oracle answered it, and the server took that history back.
    assert any(
        call.execution != "not_executed"
        for each in episodes
        for turn in each.turns[:-1]
        for call in turn.calls
    )
    assert bfcl.verify(options["out"]).rows == 3
    replayed = bfcl.evaluate(starter.out, base_url=url, rescore=True, **options)
    assert (replayed.candidates, replayed.model_requests) == (result.candidates, 0)
