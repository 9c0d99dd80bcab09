"""A directory that shows a tree.

One file is the seal: while it is there, it describes the files beside it. So everything is copied and
verified first; then the old seal goes, the other files are renamed in, and the new seal comes last.
"""

import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from store.digests import Digest, decode, digest_of, digest_of_file, encode
from store.disk import files_below, flush, locked, move_into_place, write_whole
from store.errors import FAILURE, Error
from store.local import Store
from store.objects import File

_LOCK = ".bfcl.lock"
_STAGING = ".bfcl.staging"


class _Seen(msgspec.Struct, frozen=True, array_like=True):
    """What a file held when it last looked like this."""

    digest: Digest
    size: int
    inode: int
    mtime: int
    ctime: int


class _Memory(msgspec.Struct):
    run_id: str | None = None
    files: dict[str, _Seen] = {}


@dataclass
class Changes:
    written: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    restored: list[str] = field(default_factory=list)  # Written again because something else harmed them.

    def __bool__(self) -> bool:
        return bool(self.written or self.removed)


@contextmanager
def sole_writer(directory: Path) -> Iterator[None]:
    directory.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(directory / _LOCK))
        except BlockingIOError:
            cause, mend = "another bfcl command is writing here", "Wait for it, or choose another directory."
            raise Error.at(directory, cause, mend, status=FAILURE) from None
        yield


class View:
    """`owns` says which names are ours to remove. The store remembers how the files looked."""

    def __init__(self, store: Store, root: Path, *, seal: str, owns: Callable[[str], bool]) -> None:
        self.root = root
        self._store = store
        self._seal = seal
        self._owns = owns
        self._memory_path = store.root / "views" / digest_of(bytes(root))
        try:
            self._remembered_at = self._memory_path.stat().st_mtime_ns
            self._memory: _Memory = decode(self._memory_path.read_bytes(), _Memory)
        except (FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError):
            self._remembered_at, self._memory = 0, _Memory()

    @property
    def run_id(self) -> str | None:
        """The run that was last shown here."""
        return self._memory.run_id

    @property
    def is_sealed(self) -> bool:
        return (self.root / self._seal).exists()

    @property
    def is_foreign(self) -> bool:
        """Whether nothing says that we have written here before."""
        return not (self.is_sealed or (self.root / _LOCK).exists())

    def owned(self) -> list[str]:
        return sorted(filter(self._owns, files_below(self.root)))

    def differing(self, files: dict[str, File]) -> list[str]:
        return [name for name, file in files.items() if self._digest(name) != file.content.digest]

    def show(self, files: dict[str, File], run_id: str | None = None) -> Changes:
        """Make the directory hold exactly these files, touching only what differs."""
        shutil.rmtree(self.root / _STAGING, ignore_errors=True)
        strays = [name for name in self.owned() if name not in files]
        changes = Changes(self.differing(files), strays)
        # Where nothing is left of what was shown, the directory is new rather than harmed.
        if any((self.root / name).exists() for name in self._memory.files):
            shown = {name: seen.digest for name, seen in self._memory.files.items()}
            changes.restored = [
                name for name in changes.written if shown.get(name) == files[name].content.digest
            ]
        if changes:
            try:
                self._replace({name: files[name] for name in changes.written}, strays)
            finally:
                shutil.rmtree(self.root / _STAGING, ignore_errors=True)
        looks = {name: self._look(name, file.content.digest) for name, file in files.items()}
        self._remember(_Memory(run_id or self.run_id, {name: seen for name, seen in looks.items() if seen}))
        return changes

    def _replace(self, files: dict[str, File], strays: list[str]) -> None:
        for name in files:
            if (path := self.root / name).is_dir() and not path.is_symlink() and not self._owns(f"{name}/"):
                raise Error.at(path, "is a folder, where a file must go", "Move it away.", status=FAILURE)
        staged = {name: self.root / _STAGING / str(number) for number, name in enumerate(files)}
        for name, file in files.items():
            self._store.objects.copy(file.content, staged[name])
            flush(staged[name])
        if self._seal in files or self._seal in strays:
            (self.root / self._seal).unlink(missing_ok=True)
            flush(self.root)
        for name in strays:
            self._remove(name)
        new_seal = staged.pop(self._seal, None)
        for name, draft in staged.items():
            move_into_place(draft, self.root / name)
        if new_seal:
            for folder in {(self.root / name).parent for name in staged}:
                flush(folder)
            new_seal.replace(self.root / self._seal)

    def _remove(self, name: str) -> None:
        (self.root / name).unlink(missing_ok=True)
        with suppress(OSError):
            for folder in Path(name).parents[:-1]:
                (self.root / folder).rmdir()

    def _digest(self, name: str) -> Digest | None:
        seen = self._memory.files.get(name)
        now = self._look(name, seen.digest if seen else Digest(""))
        if now is None:
            return None
        # A file written in the clock tick in which we looked at it could have changed unseen.
        if now == seen and now.mtime < self._remembered_at:
            return now.digest
        return digest_of_file(self.root / name)

    def _look(self, name: str, digest: Digest) -> _Seen | None:
        try:
            status = (self.root / name).lstat()
        except (FileNotFoundError, NotADirectoryError):
            return None
        if not stat.S_ISREG(status.st_mode):
            return None
        return _Seen(digest, status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns)

    def _remember(self, memory: _Memory) -> None:
        if memory != self._memory:
            write_whole(self._memory_path, encode(memory), scratch=self._store.scratch, durable=False)
            self._memory, self._remembered_at = memory, self._memory_path.stat().st_mtime_ns
