"""The process that runs pack code. It imports the pack once, and forks a child for each session.

This is a script, and imports only the standard library: a pack may well have a `store.py` or `rules.py`.

The client passes a socket for each session over the control socket. On it, a request is one line with a
list of operations, and each line that comes back starts with a tag:

    =  the reply to an operation        +  something outside the pack that its code looked at
    !  a fault, which ends the session  $  the child's wait status
"""

import _thread
import copy
import gc
import hashlib
import importlib.machinery
import importlib.util
import json
import marshal
import os
import random
import select
import signal
import socket
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from types import ModuleType
from typing import Any, NamedTuple

COMMAND = struct.Struct("cII")  # b"f"ork or b"k"ill, the session's number, its working directory's number.

_SYMBOLS = ("list_tools", "reset", "call_tool", "get_state")
_UNREAD = object()
_WRITING = os.O_WRONLY | os.O_RDWR
_canonical = json.JSONEncoder(
    sort_keys=True, separators=(",", ":"), ensure_ascii=False, allow_nan=False, check_circular=False
).encode


class RunContext(NamedTuple):
    """What pack code receives as `ctx`."""

    clock: datetime
    seed: int
    timeout_s: float
    task_id: str
    turn_index: int


class NotJson(Exception):
    pass


def encoded(value: object) -> bytes:
    try:
        return _canonical(value).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise NotJson(error) from None


def send(channel: int, tag: bytes, payload: bytes) -> None:
    line = tag + payload + b"\n"
    while line:
        line = line[os.write(channel, line) :]


def copier(value: Any, otherwise: Callable[[], Any]) -> Callable[[], Any]:
    """Makes copies of the value as it is now. marshal is ten times quicker, but only for built-in types."""
    try:
        frozen = marshal.dumps(value)
    except ValueError:
        return otherwise
    return lambda: marshal.loads(frozen)


def snapshot(value: Any) -> Any:
    return copier(value, lambda: copy.deepcopy(value))()


def unaudited(get_state: Callable[[], Any]) -> Any:
    """`deepcopy` calls `id` for every value, and under an audit hook that doubles the cost of a state.

    An object's default hash identifies it just as well, silently. Only a cycle through a hand-written
    `__deepcopy__` can tell the two apart, and that one is copied again the usual way.
    """
    vars(copy)["id"] = object.__hash__
    try:
        with suppress(RecursionError):
            return get_state()
    finally:
        del vars(copy)["id"]
    return get_state()


class Watch:
    """Reports what pack code reads or fails to import from outside its tree, and stops it writing inside."""

    def __init__(self, sandbox: str, channel: int) -> None:
        self.channel = channel
        self.trespass: str | None = None
        self._sandbox = sandbox + "/"
        self._tree = sandbox + "/pack/"
        self._told: set[str] = set()

    def install(self) -> None:
        handlers: dict[str, Callable[..., None]] = {
            "open": self._open,
            "import": lambda _name, path, *_: self._read(path),
            "sqlite3.connect": self._connect,
            "os.listdir": self._list,
            "os.scandir": self._list,
            "os.rename": lambda source, target, *_: self._write(source, target),
            **dict.fromkeys(
                ("os.mkdir", "os.remove", "os.rmdir", "os.truncate"), lambda path, *_: self._write(path)
            ),
        }

        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            if event in handlers:
                handlers[event](*arguments)

        sys.addaudithook(hook)
        sys.meta_path.append(self)

    def find_spec(self, name: str, path: Any = None, target: object = None) -> None:
        """Asked last, so the module is missing. The result may change once it is installed."""
        if name.partition(".")[0] not in sys.stdlib_module_names:
            self._tell(f"module:{name}")
            for folder in sys.path if path is None else path:
                self._read(stem := f"{folder}/{name.rpartition('.')[2]}")
                self._read(f"{stem}.py")

    def _open(self, path: Any, _mode: object, flags: int) -> None:
        if flags & _WRITING:
            self._write(path)
        if not flags & (os.O_WRONLY | os.O_TRUNC):
            self._read(path)

    def _connect(self, database: Any) -> None:
        self._read(os.fsdecode(database).removeprefix("file:").partition("?")[0])

    def _list(self, path: Any) -> None:
        if not sys._getframe(2).f_code.co_filename.startswith("<frozen importlib"):
            self._read(path)

    def _read(self, path: Any) -> None:
        if (name := _absolute(path)) and not (name + "/").startswith(self._sandbox):
            self._tell(name)

    def _write(self, *paths: Any) -> None:
        for name in map(_absolute, paths):
            if name.startswith(self._tree):
                self.trespass = f"the pack writes into its own tree: {name}"
                raise PermissionError(self.trespass)

    def _tell(self, name: str) -> None:
        if name not in self._told:
            self._told.add(name)
            send(self.channel, b"+", json.dumps(name).encode())


def _absolute(path: Any) -> str:
    return "" if path is None or isinstance(path, int) else os.path.abspath(os.fsdecode(path))


class Pack:
    """The pack's code and fixtures, as the import left them."""

    def __init__(self, setup: dict[str, Any], watch: Watch) -> None:
        self.sandbox: str = setup["sandbox"]
        self.clock = datetime.fromisoformat(setup["clock"])
        self.timeout_s: float = setup["timeout_s"]
        self.watch = watch
        self.fixtures = None
        if setup["fixtures"]:
            with open(setup["fixtures"], "rb") as file:
                self.fixtures = json.load(file)
        self.fresh_fixtures = copier(self.fixtures, lambda: None)
        self.errors: dict[str, str] = {}
        untouched = random.getstate()
        sys.path.insert(0, f"{self.sandbox}/pack/tree")
        self.backend = self._import("backend", setup["backend"])
        self.assertions = _exported(self._import("assertions", setup["assertions"]))
        # Python reseeds `random` after a fork, but a pack may have seeded it on purpose.
        self.random_state = None if random.getstate() == untouched else random.getstate()

    def explain(self, error: BaseException) -> tuple[str, str]:
        """One line that names the pack's own line, and the traceback."""
        import traceback

        frames = traceback.extract_tb(error.__traceback__)
        ours = [frame for frame in frames if frame.filename.startswith(self.sandbox)]
        place = f" ({ours[-1].filename}:{ours[-1].lineno})" if ours else ""
        text = self.watch.trespass or f"{type(error).__name__}: {error}"
        return self.scrubbed(text + place), self.scrubbed("".join(traceback.format_exception(error)))

    def scrubbed(self, text: str) -> str:
        text = text.replace(f"{self.sandbox}/pack/tree/", "").replace(f"{self.sandbox}/", "")
        return text.encode(errors="replace").decode()

    def _import(self, role: str, path: str | None) -> ModuleType | None:
        if path is None:
            return None
        sys.path.insert(0, os.path.dirname(path))
        name = os.path.basename(path).partition(".")[0]
        if getattr(sys.modules.get(name), "__file__", None) == path:
            return sys.modules[name]
        name = f"pack_{role}" if name in sys.modules else name
        loader = importlib.machinery.SourceFileLoader(name, path)
        spec = importlib.util.spec_from_file_location(name, path, loader=loader)
        assert spec
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            loader.exec_module(module)
            if self.watch.trespass:
                raise PermissionError
        except BaseException as error:
            self.errors[role] = self.explain(error)[0]
            self.watch.trespass = None
            return None
        return module


def _exported(module: ModuleType | None) -> dict[str, Callable[..., object]]:
    names = vars(module) if module else {}
    if not isinstance(table := names.get("ASSERTIONS"), dict):
        table = {name: value for name, value in names.items() if name.startswith("assert_")}
    return {str(name): value for name, value in table.items() if callable(value)}


class Episode:
    """The operations of one session, by name."""

    def __init__(self, pack: Pack) -> None:
        self._pack = pack
        self._context = RunContext(pack.clock, 0, pack.timeout_s, "", 0)
        self._trace: list[dict[str, Any]] = []
        self._state: Any = _UNREAD  # As last read, until a call may have changed it.
        self._state_copy: Callable[[], Any] | None = None
        self._is_fresh = True

    @property
    def _backend(self) -> Any:
        if self._pack.backend is None:
            raise ImportError(self._pack.errors.get("backend"))
        return self._pack.backend

    def do_describe(self) -> bytes:
        pack = self._pack
        described: dict[str, Any] = {f"{role}_error": error for role, error in pack.errors.items()}
        described["assertions"] = {
            name: _takes_the_keywords(check) for name, check in pack.assertions.items()
        }
        if pack.backend:
            missing = [name for name in _SYMBOLS if not callable(getattr(pack.backend, name, None))]
            described["missing_symbols"] = missing
            try:
                described["tools"] = (
                    [] if "list_tools" in missing else sorted(map(str, pack.backend.list_tools()))
                )
            except Exception as error:
                described["backend_error"] = pack.explain(error)[0]
        return encoded(described)

    def do_reset(self, task_id: str, seed: int, given: dict[str, Any] | None = None) -> bytes:
        self._begin(task_id, seed)
        if given:
            clock, fixtures = datetime.fromisoformat(given["clock"]), given["fixtures"]
            self._context = self._context._replace(clock=clock, timeout_s=given["timeout_s"])
        else:
            fixtures = self._pack.fixtures if self._is_fresh else self._pack.fresh_fixtures()
        self._is_fresh = False
        self._backend.reset(ctx=self._context, fixtures=fixtures)
        return b"null"

    def do_adopt(
        self, task_id: str, seed: int, turn_index: int = 0, trace: Any = (), state: Any = None
    ) -> bytes:
        self._begin(task_id, seed, turn_index)
        self._trace, self._state, self._state_copy = list(trace), state, None
        return b"null"

    def do_call(self, name: str, arguments: dict[str, Any], turn_index: int = 0) -> bytes:
        self._context, self._state = RunContext(*self._context[:-1], turn_index), _UNREAD
        result = self._backend.call_tool(name, snapshot(arguments), ctx=self._context)
        reply = encoded(result)
        self._trace.append(
            {"tool": name, "arguments": arguments, "result": snapshot(result), "turn_index": turn_index}
        )
        return reply

    def do_state(self) -> bytes:
        return encoded(self._read_state())

    def do_statedigest(self) -> bytes:
        return b'"%s"' % hashlib.blake2b(self.do_state(), digest_size=16).hexdigest().encode()

    def do_assert(
        self, name: str, task: dict[str, Any], trace: list[Any] | None = None, is_last: bool = False
    ) -> bytes:
        state, trace = self._lend_state(is_last), self._trace if trace is None else trace
        try:
            if name not in self._pack.assertions:
                raise LookupError(self._pack.errors.get("assertions") or f"there is no assertion {name}")
            status, detail = _verdict(
                self._pack.assertions[name](state=state, trace=trace, task=task, ctx=self._context)
            )
        except AssertionError as error:
            status, detail = "failed", self._pack.scrubbed(str(error))
        except Exception as error:
            status, detail = "infrastructure_error", self._pack.explain(error)[0]
        return encoded({"name": name, "status": status, "passed": status == "passed", "detail": detail})

    def do_close(self) -> bytes:
        if callable(close := getattr(self._pack.backend, "close", None)):
            close()
        return b"null"

    def _begin(self, task_id: str, seed: int, turn_index: int = 0) -> None:
        pack, self._trace, self._state = self._pack, [], _UNREAD
        self._context = RunContext(pack.clock, seed, pack.timeout_s, task_id, turn_index)
        if pack.random_state:
            random.setstate(pack.random_state)

    def _read_state(self) -> Any:
        self._state, self._state_copy = unaudited(self._backend.get_state), None
        return self._state

    def _lend_state(self, is_last: bool) -> Any:
        """No assertion sees what another did to the state. The last needs no copy for that."""
        state = self._read_state() if self._state is _UNREAD else self._state
        if is_last:
            self._state = _UNREAD
            return state
        self._state_copy = self._state_copy or copier(state, lambda: self._backend.get_state())
        return self._state_copy()


def _verdict(returned: object) -> tuple[str, str | None]:
    match returned:
        case None:
            return "passed", None
        case {"status": "not_applicable", "detail": str(detail)} if detail.strip():
            return "not_applicable", detail
    return "infrastructure_error", f"returned a {type(returned).__name__}; a passing assertion returns None"


def _takes_the_keywords(check: Callable[..., object]) -> bool:
    import inspect

    try:
        inspect.signature(check).bind(state=None, trace=None, task=None, ctx=None)
    except (TypeError, ValueError):
        return False
    return True


def serve_session(channel: int, pack: Pack) -> None:
    episode, unread = Episode(pack), []
    try:
        while chunk := os.read(channel, 1 << 16):
            unread.append(chunk)
            if chunk.endswith(b"\n"):
                operations, unread = json.loads(b"".join(unread).decode()), []
                for operation in operations:
                    reply = getattr(episode, "do_" + operation.pop("operation"))(**operation)
                    if pack.watch.trespass:  # The pack may have caught the error that stopped it.
                        raise PermissionError
                    send(channel, b"=", reply)
    except NotJson as error:
        send(channel, b"!", encoded(["not_json", pack.scrubbed(f"its data is not JSON: {error}"), ""]))
    except BaseException as error:
        send(channel, b"!", encoded(["raised", *pack.explain(error)]))


class Forker:
    """Forks on request, and tells each session how its child ended. The client keeps the deadlines."""

    def __init__(self, control: socket.socket, begin: Callable[[int, int], None]) -> None:
        self._control = control
        self._begin = begin
        self._children: dict[int, tuple[int, int]] = {}  # By process id: the session's number and socket.

    def serve(self) -> None:
        ended, ending = os.pipe()
        os.set_blocking(ending, False)
        signal.set_wakeup_fd(ending)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        while True:
            ready = select.select([self._control.fileno(), ended], [], [])[0]
            if ended in ready:
                os.read(ended, 4096)
                self._reap()
            if self._control.fileno() in ready:
                message, channels, _, _ = socket.recv_fds(self._control, COMMAND.size, 1)
                if not message:
                    return
                self._obey(*COMMAND.unpack(message), *channels)

    def _obey(self, command: bytes, number: int, folder: int, channel: int = -1) -> None:
        if command == b"k":
            for pid in [pid for pid, child in self._children.items() if child[0] == number]:
                os.kill(pid, signal.SIGKILL)
        elif pid := os.fork():
            self._children[pid] = (number, channel)
        else:
            try:
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                for _, other in self._children.values():
                    os.close(other)
                os.close(self._control.fileno())
                self._begin(channel, folder)
            finally:
                os._exit(0)

    def _reap(self) -> None:
        for pid in list(self._children):
            finished, status = os.waitpid(pid, os.WNOHANG)
            if finished:
                channel = self._children.pop(pid)[1]
                with suppress(OSError):
                    os.write(channel, b"\n$%d\n" % status)
                os.close(channel)


def _traces() -> object:
    """What a fork would share or lose: threads, open files, and files in the working directory."""
    return _thread._count(), len(os.listdir("/dev/fd")), os.listdir()


def main(setup: dict[str, Any]) -> None:
    control = socket.socket(fileno=setup["control"])
    control.set_inheritable(False)
    for name in ("PYTHONHASHSEED", "PYTHONPATH"):
        os.environ.pop(name, None)
    watch = Watch(setup["sandbox"], control.fileno())
    if setup["watched"]:
        watch.install()
    before = _traces()
    pack = None if setup["import_late"] else Pack(setup, watch)
    send(control.fileno(), b"=", encoded(_traces() == before))

    def begin(channel: int, folder: int) -> None:
        os.set_inheritable(channel, False)
        os.chdir(f"{setup['sandbox']}/work/{folder}")
        watch.channel = channel
        serve_session(channel, pack or Pack(setup, watch))

    gc.freeze()  # Or each child's collector would write to, and so copy, every page.
    Forker(control, begin).serve()


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
