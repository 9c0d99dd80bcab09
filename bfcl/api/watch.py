"""`bfcl build --watch`."""

import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from bfcl.api.workspace import DEFAULT_CONFIG, Overrides, StrPath, watchers
from rules.config.loading import load_config
from rules.oracle.outside import location
from rules.pack.layout import IGNORED, locate
from store.disk import files_below
from store.errors import Error

_POLL_S = 0.1

Looks = dict[Path, tuple[int, int, int]]


def watch(config: StrPath = DEFAULT_CONFIG, *, overrides: Overrides | None = None) -> Iterator[None]:
    """Yield now, and then each time that an input has changed: `for _ in watch(): build()`.

    That is the config, the pack, and whatever the builds in the loop saw it load from outside its tree.
    """
    outside = set[str]()
    while True:
        files, folders = _sources(Path(config), overrides)
        # Taken before the build, so that an edit made during it is not missed.
        began, seen = time.time_ns(), _looks(files, folders)
        watchers.append(outside)
        try:
            yield
        finally:
            watchers[:] = [each for each in watchers if each is not outside]
        found = _outside_looks(outside)
        is_settled = not any(began <= ctime <= time.time_ns() for *_, ctime in found.values())
        while is_settled and (_looks(files, folders), _outside_looks(outside)) == (seen, found):
            time.sleep(_POLL_S)
        time.sleep(_POLL_S)  # Editors save in several steps.


def _outside_looks(names: set[str]) -> Looks:
    return _looks(list(filter(None, map(location, names))), [])


def _sources(config: Path, overrides: Overrides | None) -> tuple[list[Path], list[Path]]:
    """As much as can be found: a mistake in one file must not stop the wait for its mend."""
    files, folders = [config], []
    with suppress(Error, OSError):
        loaded = load_config(config, overrides)
        folders.append(loaded.manifest_path.parent)
        if reference := loaded.settings.reference_benchmark:
            files.append(loaded.resolve(reference.samples_path))
        files += locate(loaded).entries.values()
    return files, folders


def _looks(files: list[Path], folders: list[Path]) -> Looks:
    below = [folder / name for folder in folders for name in files_below(folder, skip=IGNORED)]
    looks = {}
    for path in {*files, *below}:
        with suppress(OSError):
            status = path.stat()
            looks[path] = status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return looks
