"""`bfcl init`."""

import shutil
from pathlib import Path

from bfcl.api.workspace import DEFAULT_CONFIG, StrPath, user_errors
from rules.documents.text import suggestion
from store.disk import files_below
from store.errors import Error, Problem, refuse

EXAMPLES = Path(__file__).parents[1] / "examples"


def init(directory: StrPath, *, example: str = "starter") -> Path:
    """Write a pack and a config that build at once, overwriting nothing. Returns the config's path."""
    if example not in (known := sorted(path.name for path in EXAMPLES.iterdir())):
        raise Error.at(example, "is no example", suggestion(example, known))
    source, folder = EXAMPLES / example, Path(directory)
    names = sorted(files_below(source, skip={"__pycache__"}))
    refuse(
        Problem(str(folder / name), "exists already", "Choose another directory.")
        for name in names
        if (folder / name).exists()
    )
    with user_errors():
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / name, folder / name)
    return folder / DEFAULT_CONFIG
