"""`bfcl diff`."""

from bfcl.api.workspace import StrPath
from bfcl.audit.archive import open_archive
from bfcl.audit.changes import BenchmarkDiff, compare_benchmarks
from bfcl.audit.flips import EvaluationDiff, compare_evaluations
from bfcl.audit.releases import Evaluation
from store.errors import Error


def diff(before: StrPath, after: StrPath, *, store: StrPath | None = None) -> BenchmarkDiff | EvaluationDiff:
    """Compare two benchmarks, or two evaluations. Each is a directory, a run id or the hash of a file."""
    with open_archive(store) as archive:
        old, new = archive.release(before), archive.release(after)
        if isinstance(old, Evaluation) and isinstance(new, Evaluation):
            return compare_evaluations(old, new)
        if isinstance(old, Evaluation) or isinstance(new, Evaluation):
            cause = "a benchmark cannot be compared with an evaluation"
            raise Error.at(f"{before} and {after}", cause, "Name two of a kind.")
        return compare_benchmarks(archive, old, new)
