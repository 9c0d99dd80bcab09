"""Makes the benchmark in this folder a test category of Berkeley's `bfcl-eval`. domain.json names it.

    python bfcl_domain.py generate --model MODEL --test-category CATEGORY
    python bfcl_domain.py evaluate --model MODEL --test-category CATEGORY

From Python, call `register()` before importing anything else of `bfcl_eval`. Beside `bfcl-eval`, this needs
Python 3.11 or later on a POSIX system, and whatever the backend under pack/ imports.
"""

import atexit
import json
import os
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import uuid
from collections.abc import Callable
from itertools import count
from pathlib import Path
from types import ModuleType
from typing import Any

HERE = Path(__file__).resolve().parent
DOMAIN = json.loads((HERE / "domain.json").read_bytes())
CATEGORY: str = DOMAIN["category"]

_COMMAND = struct.Struct("cII")  # As oracle_server/ reads it.
_STATE = "oracle state"  # The attribute that the checker compares. No tool can have this name.


class Oracle:
    """The pack's backend keeps its state in modules, so each episode runs in a fork of one server."""

    def __init__(self, sandbox: Path) -> None:
        self._lock = threading.Lock()
        self._numbers = count(1)
        self._sandbox = sandbox
        (self._sandbox / "pack").symlink_to(HERE / "pack")
        if not self._start(import_late=False):
            self._control.close()
            self._start(import_late=True)

    def play(self, operations: list[dict[str, Any]]) -> list[Any]:
        """Each operation's reply, from a fresh backend."""
        ours, theirs = socket.socketpair()
        with self._lock, theirs:
            (folder := self._sandbox / "work" / str(number := next(self._numbers))).mkdir()
            socket.send_fds(self._control, [_COMMAND.pack(b"f", number, number)], [theirs.fileno()])
        try:
            with ours, ours.makefile("rb") as lines:
                ours.settimeout(DOMAIN["limits"]["episode_timeout_s"])
                ours.sendall(json.dumps(operations).encode() + b"\n")
                return [_reply(lines.readline()) for _ in operations]
        except TimeoutError:
            with self._lock:
                self._control.sendall(_COMMAND.pack(b"k", number, 0))
            raise
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _start(self, *, import_late: bool) -> bool:
        """Whether the imported pack is safe to fork. The server ends when its socket closes."""
        self._control, theirs = socket.socketpair()
        setup = {
            **{
                role: DOMAIN[role] and str(self._sandbox / "pack" / DOMAIN[role])
                for role in ("backend", "fixtures")
            },
            "assertions": None,
            "control": theirs.fileno(),
            "sandbox": str(self._sandbox),
            "clock": DOMAIN["clock"],
            "timeout_s": DOMAIN["limits"]["tool_timeout_s"],
            "watched": False,
            "witness": False,
            "import_late": import_late,
        }
        (folder := self._sandbox / "work" / "0").mkdir(parents=True, exist_ok=True)
        with theirs:
            self._server = subprocess.Popen(
                [sys.executable, "-B", "-P", HERE / "oracle_server/__main__.py", json.dumps(setup)],
                cwd=folder,
                env={
                    "LC_ALL": "C.UTF-8",
                    "TZ": "UTC",
                    "PYTHONHASHSEED": "1",
                    "PYTHONPATH": os.getenv("PYTHONPATH", ""),
                },
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
            )
        with self._control.makefile("rb") as lines:
            return bool(_reply(lines.readline()))


def _reply(line: bytes) -> Any:
    if not line.startswith(b"="):
        raise RuntimeError(
            f"the oracle failed: {json.loads(line[1:])[1] if line[:1] == b'!' else 'it exited'}"
        )
    return json.loads(line[1:])


class Backend:
    """An episode is only its operations so far, since `bfcl-eval` copies instances and keeps them all."""

    _oracle: Oracle

    def _load_scenario(self, scenario: dict[str, Any], long_context: bool = False) -> None:
        self._operations: list[dict[str, Any]] = []
        self._do({"operation": "reset", **scenario})

    def _do(self, operation: dict[str, Any]) -> Any:
        # The checker turns an exception into a result, which a model could match. This state matches none.
        setattr(self, _STATE, f"broken {uuid.uuid4()}")
        self._operations.append(operation)
        ending = [{"operation": "statedigest"}, {"operation": "close"}]
        *_, reply, state, _ = self._oracle.play(self._operations + ending)
        setattr(self, _STATE, state)
        return reply


def _method(tool: dict[str, Any]) -> Callable[..., Any]:
    def call(self: Backend, /, *values: Any, **arguments: Any) -> Any:
        arguments = dict(
            **dict(zip(list(tool["parameters"]["properties"])[: len(values)], values, strict=True)),
            **arguments,
        )
        # As the benchmark spells it. The checker would print a list or a null as Python does.
        result = self._do(
            {"operation": "call", "name": tool["name"], "arguments": json.loads(json.dumps(arguments))}
        )
        return json.dumps(result, ensure_ascii=False, sort_keys=True, separators=(",", ":"))

    return call


def register() -> None:
    if "bfcl_eval.utils" in sys.modules:
        raise RuntimeError("Call register() before importing bfcl_eval.utils, which copies the data paths.")
    os.environ.setdefault("BFCL_PROJECT_ROOT", str(Path.cwd()))
    from bfcl_eval.constants import category_mapping, eval_config, executable_backend_config

    sandbox = Path(tempfile.mkdtemp(prefix="bfcl-domain-"))
    atexit.register(shutil.rmtree, sandbox, ignore_errors=True)
    # It has one data folder, and its leaderboard needs its own files there too.
    for data in (eval_config.PROMPT_PATH, HERE / "data"):
        shutil.copytree(data, sandbox / "data", copy_function=os.symlink, dirs_exist_ok=True)
    eval_config.PROMPT_PATH = sandbox / "data"
    eval_config.POSSIBLE_ANSWER_PATH = sandbox / "data" / "possible_answer"
    eval_config.MULTI_TURN_FUNC_DOC_PATH = sandbox / "data" / "multi_turn_func_doc"
    category_mapping.ALL_CATEGORIES.append(CATEGORY)
    classes = sys.modules[CATEGORY] = ModuleType(CATEGORY)
    Backend._oracle = Oracle(sandbox)
    for docs in HERE.glob("data/multi_turn_func_doc/*.json"):
        methods = {tool["name"]: _method(tool) for tool in map(json.loads, docs.read_bytes().splitlines())}
        setattr(classes, docs.stem, type(docs.stem, (Backend,), methods))
        executable_backend_config.CLASS_FILE_PATH_MAPPING[docs.stem] = CATEGORY
        executable_backend_config.MULTI_TURN_FUNC_DOC_FILE_MAPPING[docs.stem] = docs.name
    _name_instances_soundly()


def _name_instances_soundly() -> None:
    """`bfcl-eval` keeps each backend in a global that it names after the model.

    If that is no identifier, gold and model fail alike, and so agree. If it is used again, a scoring starts
    from the state that the last one left.
    """
    from bfcl_eval.eval_checker.multi_turn_eval import multi_turn_utils

    execute = multi_turn_utils.execute_multi_turn_func_call

    def execute_safely(
        func_call_list: Any,
        initial_config: Any,
        involved_classes: Any,
        model_name: str,
        *rest: Any,
        **more: Any,
    ) -> Any:
        return execute(
            func_call_list, initial_config, involved_classes, f"m{model_name.encode().hex()}", *rest, **more
        )

    multi_turn_utils.execute_multi_turn_func_call = execute_safely
    from bfcl_eval.eval_checker.multi_turn_eval import multi_turn_checker

    check = multi_turn_checker.multi_turn_checker

    def check_afresh(responses: Any, truth: Any, test_entry: Any, test_category: str, model_name: str) -> Any:
        return check(responses, truth, test_entry, test_category, f"{model_name} {uuid.uuid4()}")

    multi_turn_checker.multi_turn_checker = check_afresh


if __name__ == "__main__":
    register()
    from bfcl_eval.__main__ import cli

    cli()
