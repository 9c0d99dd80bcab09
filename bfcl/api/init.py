"""`bfcl init`."""

from pathlib import Path

from bfcl.api.schema import SCHEMAS, editor_files
from bfcl.api.workspace import DEFAULT_CONFIG, StrPath, user_errors
from rules.documents.text import suggestion
from store.disk import files_below
from store.errors import Error, Problem, refuse

EXAMPLES = Path(__file__).parents[1] / "examples"


def init(directory: StrPath, *, example: str | None = None, from_tools: StrPath | None = None) -> Path:
    """Write a pack and a config, overwriting none of your files. Returns the config's path.

    An `example` (`starter` by default) builds at once. `from_tools` names a JSON list of OpenAI tools to
    scaffold a pack around, and the gate then says what is left to fill in.
    """
    folder = Path(directory)
    if folder.is_file():
        raise Error.at(folder, "is a file", "Name a directory. A tool list goes after --from-tools.")
    if from_tools is None:
        files = _example(example or "starter")
    elif example:
        raise Error.at(example, "is an example, and has tools of its own", "Name an example or a tool list.")
    else:
        from bfcl.scaffold.pack import scaffold

        files = scaffold(Path(from_tools), folder.resolve().name)
    refuse(
        Problem(str(folder / name), "exists already", "Choose another directory.")
        for name in files
        if (folder / name).exists()
    )
    _write(folder, files | editor_files(folder))
    return folder / DEFAULT_CONFIG


def write_schemas(directory: StrPath) -> Path:
    """Write the schemas into a project, and editor settings if it has none. Returns the schemas' folder."""
    folder = Path(directory)
    if (folder / "manifest.yaml").exists():
        raise Error.at(
            folder, "is a pack, whose fingerprint would cover the schemas", "Name the folder above it."
        )
    _write(folder, editor_files(folder))
    return folder / SCHEMAS


def _write(folder: Path, files: dict[str, bytes]) -> None:
    with user_errors():
        for name, data in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)


def examples() -> list[str]:
    return sorted(path.name for path in EXAMPLES.iterdir())


def _example(name: str) -> dict[str, bytes]:
    if name not in (known := examples()):
        raise Error.at(name, "is no example", suggestion(name, known))
    source = EXAMPLES / name
    return {each: (source / each).read_bytes() for each in sorted(files_below(source, skip={"__pycache__"}))}
