"""From the store to a remote. Objects and replies go up before the records that name them, and a run last.

So a push that is cut short leaves nothing that misleads, and any number of machines may push at once.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from store.actions import Origin, Record, seal
from store.connection import Connection
from store.digests import ActionKey, Digest, Ref, encode
from store.engine import Progress
from store.errors import Error
from store.local import Store
from store.runs import Run
from store.transfers import Transfers, action_name, object_name, reply_name, run_name
from store.trust import KEY_VARIABLE, is_trusted


class Uploads(Transfers):
    """What the remote has is left alone, unless it is known to be wrong or `overwrite` is on."""

    def __init__(self, store: Store, connection: Connection, *, overwrite: bool = False) -> None:
        super().__init__(store, connection)
        self._overwrite = overwrite
        self.there: set[Digest] = set()  # Known to be on the remote.

    def objects(self, digests: Iterable[Digest], progress: Progress | None = None) -> None:
        """With the files of those that are trees. Raises Damaged for one that neither side has."""
        self.each("upload", self._object, set(self.store.objects.closure(digests)) - self.there, progress)

    def send(self, digest: Digest) -> None:
        """Upload an object, whatever the remote has."""
        self.connection.upload(object_name(digest), self.store.objects.path(Ref(digest, bytes)))

    def actions(self, keys: Iterable[ActionKey], progress: Progress | None = None) -> None:
        """Only what the cache holds, so never a mishap's result or one that a check has evicted."""
        records = list(filter(None, map(self.store.actions.get, keys)))
        _vouch_for(record.origin for record in records)
        self.objects([digest for record in records for digest in record.made()], progress)
        asking = [
            record for record in records if record.replies and self.store.objects.has(record.replies.digest)
        ]
        # There may be a reply a task, so those behind a record that is there are not looked for again.
        unsent = [record for record in asking if self._overwrite or self._lacks(*_entry_of(record))]
        self.each("upload replies", self._reply, self.requests(unsent), progress)
        self.each("upload records", self._record, records, progress)

    def run(self, run: Run, progress: Progress | None = None) -> None:
        _vouch_for([run.origin])
        steps = self.store.objects.get(run.trace)
        self.objects(run.objects(steps), progress)
        self.actions(run.keys(steps), progress)
        self.each("upload replies", self._reply, self.requests([run]), progress)
        self.each("upload records", self._run, [run], None)

    def _object(self, digest: Digest) -> int | None:
        name, objects = object_name(digest), self.store.objects
        size = objects.location(digest).stat().st_size if objects.touch(digest) else None
        if size is None:  # A store may hold only part of a run that it took from this remote.
            is_needed = self.connection.size(name) is None
        else:
            is_suspect = self._overwrite or name in self.connection.remote.rejected
            is_needed = is_suspect or self.connection.size(name) != size
        if is_needed:
            self.send(digest)
        self.there.add(digest)
        return size if is_needed else None

    def _record(self, record: Record) -> int | None:
        return self._entry(*_entry_of(record))

    def _reply(self, request_hash: str) -> int | None:
        reply = self.replies.get(request_hash)
        return None if reply is None else self._entry(reply_name(request_hash), reply)

    def _run(self, run: Run) -> int | None:
        return self._entry(run_name(run.id), encode(replace(run, directory="", origin="local")))

    def _entry(self, name: str, body: bytes) -> int | None:
        if not self._lacks(name, body):
            return None
        self.connection.write(name, body)
        return len(body)

    def _lacks(self, name: str, body: bytes) -> bool:
        return self.connection.read(name) != body


def _vouch_for(origins: Iterable[Origin]) -> None:
    if not all(map(is_trusted, origins)):
        cause = "would sign results that were taken from a remote without the key"
        raise Error.at(KEY_VARIABLE, cause, "Build again with the key set, and push that run.")


def _entry_of(record: Record) -> tuple[str, bytes]:
    return action_name(record.key), seal(replace(record, origin="local"))
