"""From a remote into the store. A record enters only after its outputs, as one made here does."""

from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from store.actions import Record, unseal
from store.connection import Connection, Unavailable
from store.digests import ActionKey, Digest, Ref, decode, digest_of_file, refs_in
from store.disk import flush, move_into_place
from store.engine import Progress
from store.local import Store
from store.objects import Damaged
from store.runs import Run
from store.transfers import AT_ONCE, Transfers, action_name, object_name, reply_name, run_name
from store.trust import is_trusted

Accept = Callable[[Record], bool]  # Whether a record holds on this machine.

_MALFORMED = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class Downloads(Transfers):
    def __init__(self, store: Store, connection: Connection) -> None:
        super().__init__(store, connection)
        # Apart from the pool that moves objects, since a lookup waits for those.
        self._lookups = ThreadPoolExecutor(AT_ONCE)

    def objects(self, digests: Iterable[Digest], progress: Progress | None = None) -> None:
        """Have these here, with the files of those that are trees. Raises Damaged for one that is not."""
        wanted = set(digests)
        self.each("download", self._object, wanted, progress)
        self.each("download", self._object, set(self.store.objects.closure(wanted)) - wanted, progress)

    def borrow(self, key: ActionKey, kind: Any, accept: Accept, progress: Progress | None) -> Record | None:
        """Take an action's result into the store. Whatever is wrong with the remote, it is a miss."""
        try:
            if (record := self._record(key)) and accept(record):
                self._admit(record, kind, progress)
                return record
        except (Damaged, *_MALFORMED):
            self.connection.remote.rejected.add(action_name(key))
        except Unavailable:
            return None
        return None

    def start_borrowing(self, key: ActionKey, kind: Any, accept: Accept) -> Future[Record | None]:
        return self._lookups.submit(self.borrow, key, kind, accept, None)

    def borrow_replies(self, request_hashes: set[str]) -> None:
        with suppress(Unavailable):
            self.each("download replies", self._reply, request_hashes, None)

    def find_run(self, run_id: str, directory: Path) -> Run | None:
        try:
            run: Run | None = decode(self.connection.read(run_name(run_id)) or b"null", Run | None)
        except _MALFORMED:
            return None
        if run is None or run.id != run_id:
            return None
        return replace(run, directory=str(directory), origin=self.connection.remote.origin)

    def run(self, run: Run, progress: Progress | None = None) -> None:
        """Everything behind a run, and then the run. Raises Damaged if the remote lacks an object."""
        self.objects(refs_in(run), progress)
        self.store.objects.get(run.files)
        steps = self.store.objects.get(run.trace)
        self.objects(run.objects(steps), progress)
        self.each("download records", self._action, run.keys(steps), progress)
        requests = self.requests([run, *(step.record for step in steps)])
        self.each("download replies", self._reply, requests, progress)
        self.store.runs.put(run)

    def warning(self) -> str | None:
        """What a build says, once, of all that went wrong."""
        remote, failure = self.connection.remote, self.connection.failure
        if failure:
            return f"The remote {remote.name} {failure.problems[0].cause}, so the rest was done without it."
        if remote.rejected:
            return f"The remote {remote.name} has entries that are {remote.distrusted}. They were not used."
        return None

    def close(self) -> None:
        super().close()
        self._lookups.shutdown(cancel_futures=True)

    def _record(self, key: ActionKey) -> Record | None:
        if (data := self.connection.read(action_name(key))) is None:
            return None
        if record := unseal(data, key):
            return replace(record, origin=self.connection.remote.origin)
        self.connection.remote.rejected.add(action_name(key))
        return None

    def _action(self, key: ActionKey) -> int | None:
        held = self.store.actions.get(key)
        if (held and is_trusted(held.origin)) or not (record := self._record(key)):
            return None
        # The remote's record may be of another run than the one whose objects are here by now.
        for digest in self.store.objects.closure(record.made()):
            self._object(digest)
        self.store.actions.put(record)
        return self.store.actions.location(key).stat().st_size

    def _reply(self, request_hash: str) -> int | None:
        reply = None if self.replies.get(request_hash) else self.connection.read(reply_name(request_hash))
        if reply is None:
            return None
        self.replies.put(request_hash, reply, self.connection.remote.origin)
        return len(reply)

    def _admit(self, record: Record, kind: Any, progress: Progress | None) -> None:
        refs: list[Ref[Any]] = []
        msgspec.json.encode(decode(record.result, kind), enc_hook=refs.append)
        self.objects([*record.made(), *(ref.digest for ref in refs)], progress)
        # Each is read once as what it claims to be, so a tree with a name that leaves its view stops here.
        for ref in refs:
            if ref.kind is not bytes:
                self.store.objects.get(ref)
        self.store.actions.put(record)

    def _object(self, digest: Digest) -> int | None:
        objects, name = self.store.objects, object_name(digest)
        if objects.has(digest):
            return None
        draft = objects.draft()
        try:
            with draft.open("wb") as file:
                file.writelines(self.connection.stream(name))
                size = file.tell()
            if digest_of_file(draft) == digest:
                flush(draft)
                move_into_place(draft, objects.location(digest))
                return size
            self.connection.remote.rejected.add(name)
        except FileNotFoundError:
            pass
        finally:
            draft.unlink(missing_ok=True)
        raise Damaged(digest)
