"""Model roles: how near the request rate comes to the concurrency, and what a cache costs as it grows."""

import tempfile
import time
from contextlib import closing
from pathlib import Path

from rules.models.role_cache import RoleCache
from rules.models.roles import Answer, Model, Question
from tests.rules.models.test_roles import obliging
from tests.support.chat_server import ChatServer
from tests.support.project import Project

LATENCY_S, IN_FLIGHT = 0.2, 64


def concurrency(folder):
    moments = []

    def slow(request):
        moments.append(time.perf_counter())
        time.sleep(LATENCY_S)
        return obliging(request)

    project = Project.of(folder, "parcels")
    with ChatServer(slow) as server:
        model = {"alias": "w", "provider": "p", "model": "w", "canonical_id": "w", "base_url": server.url}
        surface = {"model_paraphrase_enabled": True, "paraphrases_per_template": 2}
        settings = {
            "lineage.roles.paraphrase": {"enabled": True, "model_config": model},
            "surface_generation": surface,
        }
        project.build(
            "render",
            settings | {"ndd_batch_size": IN_FLIGHT, "task_generation.tasks_per_category": 5760},
            jobs=None,
        )
    rate = len(moments) / (moments[-1] + LATENCY_S - moments[0])
    print(f"{len(moments):,} requests: {rate:.0f} a second, {rate * LATENCY_S / IN_FLIGHT:.0%} of possible")


def cache_cost(folder, entries):
    model, path = Model("paraphrase", "w", "p", "w", "w"), folder / f"{entries}.jsonl"
    began = time.perf_counter()
    with closing(RoleCache(path)) as cache:
        for number in range(entries):
            answer = Answer({"variants": ["word " * 40]})
            cache.add(f"sha256:{number:064}", model, Question({"n": number}, {}, 0), answer)
    written = time.perf_counter()
    RoleCache(path).close()
    append, read = (1e6 * seconds / entries for seconds in (written - began, time.perf_counter() - written))
    print(f"{entries:,} cache entries: {append:.0f} µs an append, {read:.0f} µs to read one back")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        concurrency(Path(scratch))
        for size in (10_000, 100_000):
            cache_cost(Path(scratch), size)
