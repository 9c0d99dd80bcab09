"""Paths as people write them in a config or a manifest."""

from contextlib import suppress
from pathlib import Path

from store.errors import Error


def resolve_path(folder: Path, written: str) -> Path:
    """It starts at `folder`, or at the home directory if it begins with `~`. It need not exist."""
    try:
        path = (folder / Path(written).expanduser()).resolve()
        with suppress(FileNotFoundError, NotADirectoryError):
            path.stat()  # A name that is too long raises only here.
    except (OSError, RuntimeError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise Error.at(f"{written:.200}", f"is no usable path: {reason}", "Correct it.") from None
    return path
