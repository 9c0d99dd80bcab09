"""Build, translate and score verified function-calling benchmarks over your own tools.

Each command is a function here. A mistake that a user can mend raises `Error`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from bfcl.api.build import BuildResult as BuildResult
    from bfcl.api.build import build as build
    from bfcl.api.cache import cache_fsck as cache_fsck
    from bfcl.api.cache import cache_gc as cache_gc
    from bfcl.api.cache import cache_stats as cache_stats
    from bfcl.api.cat import cat as cat
    from bfcl.api.diff import diff as diff
    from bfcl.api.dry_run import dry_run as dry_run
    from bfcl.api.evaluate import EvalResult as EvalResult
    from bfcl.api.evaluate import evaluate as evaluate
    from bfcl.api.graph import graph as graph
    from bfcl.api.init import init as init
    from bfcl.api.init import write_schemas as write_schemas
    from bfcl.api.lint import LintResult as LintResult
    from bfcl.api.lint import lint as lint
    from bfcl.api.preview import Preview as Preview
    from bfcl.api.preview import preview as preview
    from bfcl.api.report import report as report
    from bfcl.api.runs import log as log
    from bfcl.api.runs import restore as restore
    from bfcl.api.schema import schema as schema
    from bfcl.api.score_bundle import score_bundle as score_bundle
    from bfcl.api.serve import serve as serve
    from bfcl.api.sharing import cache_pull as cache_pull
    from bfcl.api.sharing import cache_push as cache_push
    from bfcl.api.show import show as show
    from bfcl.api.translate import TranslationResult as TranslationResult
    from bfcl.api.translate import translate as translate
    from bfcl.api.uses import uses as uses
    from bfcl.api.verify import verify as verify
    from bfcl.api.watch import watch as watch
    from bfcl.api.why import why as why
    from store.errors import Error as Error
    from store.errors import Problem as Problem
else:
    # Imported on first use, so that no command pays for another's libraries.
    _MODULES = {
        "BuildResult": "bfcl.api.build",
        "Error": "store.errors",
        "EvalResult": "bfcl.api.evaluate",
        "LintResult": "bfcl.api.lint",
        "Preview": "bfcl.api.preview",
        "Problem": "store.errors",
        "TranslationResult": "bfcl.api.translate",
        "build": "bfcl.api.build",
        "cache_fsck": "bfcl.api.cache",
        "cache_gc": "bfcl.api.cache",
        "cache_pull": "bfcl.api.sharing",
        "cache_push": "bfcl.api.sharing",
        "cache_stats": "bfcl.api.cache",
        "cat": "bfcl.api.cat",
        "diff": "bfcl.api.diff",
        "dry_run": "bfcl.api.dry_run",
        "evaluate": "bfcl.api.evaluate",
        "graph": "bfcl.api.graph",
        "init": "bfcl.api.init",
        "lint": "bfcl.api.lint",
        "log": "bfcl.api.runs",
        "preview": "bfcl.api.preview",
        "report": "bfcl.api.report",
        "restore": "bfcl.api.runs",
        "schema": "bfcl.api.schema",
        "score_bundle": "bfcl.api.score_bundle",
        "serve": "bfcl.api.serve",
        "show": "bfcl.api.show",
        "uses": "bfcl.api.uses",
        "translate": "bfcl.api.translate",
        "verify": "bfcl.api.verify",
        "watch": "bfcl.api.watch",
        "why": "bfcl.api.why",
        "write_schemas": "bfcl.api.init",
    }
    __all__ = list(_MODULES)

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module 'bfcl' has no attribute {name!r}")
        return getattr(import_module(_MODULES[name]), name)

    def __dir__():
        return __all__
