"""`bfcl eval` against a loopback server that plays gold: request rate, tasks a second, and memory.

Every figure is of the whole command, start-up, verification and reports included.
"""

import asyncio
import json
import multiprocessing
import os
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
import yaml

from tests.support.chat_server import completion
from tests.support.players import Player
from tests.support.project import Project

IN_FLIGHT = 64
DELAY_S = 0.2


class Request(msgspec.Struct):
    """The tools are skipped, so that the server takes little of the machine."""

    messages: list[dict]


def serve(listener, project, delay_s):
    player, decoder = Player(project.rows()), msgspec.json.Decoder(Request)

    async def converse(reader, writer):
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while head := await reader.readuntil(b"\r\n\r\n"):
                due = time.monotonic() + delay_s
                length = int(head.lower().partition(b"content-length:")[2].split()[0])
                messages = decoder.decode(await reader.readexactly(length)).messages
                body = msgspec.json.encode(completion(player({"messages": messages})).body)
                await asyncio.sleep(due - time.monotonic())
                writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))

    async def run():
        server = await asyncio.start_server(converse, sock=listener, backlog=1024)
        ready.set()
        await server.serve_forever()

    asyncio.run(run())


ready = multiprocessing.get_context("fork").Event()


@contextmanager
def serving(project, delay_s):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        ready.clear()
        process = multiprocessing.get_context("fork").Process(target=serve, args=(listener, project, delay_s))
        process.start()
        try:
            ready.wait()
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        finally:
            process.kill()


def built(folder, tasks, *, two_requests=False):
    project = Project.of(folder, "parcels")
    categories = 6
    if two_requests:  # One batch of calls, then the answer.
        templates = yaml.safe_load((path := project.pack / "task_templates.yaml").read_text())
        kept = ("track_three", "track_depot_hours", "quote_one", "pickup_book")  # The second is held out.
        path.write_text(yaml.safe_dump([each for each in templates if each["template_id"] in kept]))
        categories = 3
    outcome = project.run("build", f"task_generation.tasks_per_category={tasks // categories}")
    assert outcome.returncode == 0, outcome.stderr
    return project


def evaluate(project, delay_s, mode, concurrency):
    """The requests sent, the seconds taken, the CPU seconds and the peak memory in MB."""
    with serving(project, delay_s) as url, tempfile.TemporaryDirectory() as out:
        words = "--model", "gold", "--base-url", url, "--out", out, "--concurrency", concurrency
        began = time.monotonic()
        process = project.start(
            "eval", project.out, *words, "--mode", mode, "--json", stderr=subprocess.DEVNULL
        )
        result = json.loads(process.stdout.read())
        usage = os.wait4(process.pid, 0)[2]
        seconds = time.monotonic() - began
    assert result["candidates"][0]["overall"]["success_rate"] == 1, result
    return result["model_requests"], seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main():
    with tempfile.TemporaryDirectory() as folder:
        project = built(Path(folder, "mixed"), 2400)
        for mode, target in (("trace", 90), ("executable", 70)):
            requests, seconds, cpu, _ = evaluate(project, DELAY_S, mode, IN_FLIGHT)
            share = requests / seconds / (IN_FLIGHT / DELAY_S)
            figure = f"{share:.0%} of the possible request rate (target {target}%)"
            print(f"{mode}, 200 ms, 64 in flight: {figure}; {requests:,} in {seconds:.1f} s, CPU {cpu:.1f} s")
        for tasks in (1200, 12000):
            project = built(Path(folder, str(tasks)), tasks, two_requests=True)
            requests, seconds, cpu, megabytes = evaluate(project, 0, "trace", 8)
            figure = f"{requests / 2 / seconds:.0f} two-request tasks a second (target 300), CPU {cpu:.1f} s"
            print(f"trace, instant, {tasks:,} tasks: {figure}; peak memory {megabytes:.0f} MB (target: flat)")


if __name__ == "__main__":
    main()
