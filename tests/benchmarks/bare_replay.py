"""The yardstick for build speed: every task's gold calls, twice, with one fork an episode and nothing else.

No gate, assertion, table or store. It runs one server a core.

python tests/benchmarks/bare_replay.py PACK benchmark_raw.parquet
"""

import json
import os
import sys
import time


def serve(pack, tasks):
    import hashlib
    from datetime import datetime
    from types import SimpleNamespace

    sys.path.insert(0, pack)
    import backend

    clock = datetime.fromisoformat("2027-03-01T09:00:00+01:00")
    with open(f"{pack}/fixtures.json", "rb") as file:  # noqa: PTH123
        fixtures = json.load(file)
    for task_id, seed, calls in map(json.loads, tasks):
        for _ in ("first", "second"):
            if child := os.fork():
                assert os.waitpid(child, 0)[1] == 0, task_id
                continue
            ctx = SimpleNamespace(clock=clock, seed=seed, task_id=task_id, timeout_s=5.0, turn_index=0)
            backend.reset(ctx=ctx, fixtures=fixtures)
            outcome = [backend.call_tool(*call, ctx=ctx) for call in calls], backend.get_state()
            hashlib.sha256(json.dumps(outcome, sort_keys=True).encode())
            os._exit(0)


def measure(pack, table):
    import subprocess
    import tempfile

    import pyarrow.parquet as pq

    cores = os.cpu_count()
    shares = [tempfile.TemporaryFile("w+") for _ in range(cores)]  # noqa: SIM115
    for number, row in enumerate(
        pq.read_table(table, columns=["task_id", "seed", "expected_tool_calls"]).to_pylist()
    ):
        calls = [
            [call["function_name"], {key: json.loads(text) for key, text in call["arguments"]}]
            for call in row["expected_tool_calls"]
        ]
        print(json.dumps([row["task_id"], row["seed"], calls]), file=shares[number % cores])
    for share in shares:
        share.seek(0)
    began = time.perf_counter()
    servers = [
        subprocess.Popen([sys.executable, "-B", "-P", __file__, pack], stdin=share) for share in shares
    ]
    assert {server.wait() for server in servers} == {0}
    return time.perf_counter() - began


if __name__ == "__main__":
    if len(sys.argv) == 3:
        print(measure(*sys.argv[1:]))
    else:
        serve(sys.argv[1], sys.stdin)
