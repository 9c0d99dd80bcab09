"""Importing a pack."""

import importlib.machinery
import importlib.util
import json
import os
import random
import sys
from collections.abc import Callable
from datetime import datetime
from types import ModuleType
from typing import Any

from .copies import copier
from .states import Digester
from .watch import Watch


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
        self.fresh_fixtures = copier(self.fixtures)
        self.digester = Digester(self.fixtures)
        self.errors: dict[str, str] = {}
        untouched = random.getstate()
        _put_on_path(f"{self.sandbox}/pack/tree")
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
        _put_on_path(os.path.dirname(path))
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


def _put_on_path(folder: str) -> None:
    """A `token.py` or `inspect.py` there would hide what the server imports lazily, so that comes first."""
    files = os.listdir(folder) if os.path.isdir(folder) else []
    if any(file.removesuffix(".py") in sys.stdlib_module_names for file in files):
        for name in ("inspect", "traceback"):
            importlib.import_module(name)
    sys.path.insert(0, folder)


def _exported(module: ModuleType | None) -> dict[str, Callable[..., object]]:
    names = vars(module) if module else {}
    if not isinstance(table := names.get("ASSERTIONS"), dict):
        table = {name: value for name, value in names.items() if name.startswith("assert_")}
    return {str(name): value for name, value in table.items() if callable(value)}
