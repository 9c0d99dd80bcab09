"""`bfcl report`."""

from pathlib import Path

from msgspec import Struct

from bfcl.api.verify import verify
from bfcl.api.workspace import StrPath
from bfcl.audit.archive import open_archive
from bfcl.audit.releases import Evaluation
from bfcl.reports.benchmark import benchmark_page
from bfcl.reports.evaluation import evaluation_page
from bfcl.reports.pages import render
from rules.evaluate.names import EVAL_MANIFEST
from store.disk import write_whole
from store.errors import Error

_NAME = "report.html"


class Written(Struct, frozen=True):
    """Figures cover all `total` tasks or episodes. `shown` of them can be read in full."""

    path: str
    run_id: str
    bytes: int
    shown: int
    total: int


def report(
    subject: StrPath, out: StrPath | None = None, *, sample: int = 1000, store: StrPath | None = None
) -> Written:
    """Write one self-contained HTML page on a publication, a translation or an evaluation.

    `subject` is a directory, which is verified first, or a run id. `out` defaults to `report.html` in that
    directory, or else in the current one.
    """
    if sample < 1:
        raise Error.at("sample", f"is {sample}", "Make it at least 1.")
    with open_archive(store) as archive:
        release = archive.release(subject)
        # An incomplete evaluation has no manifest to verify, and its page says so.
        is_incomplete = isinstance(release, Evaluation) and not release.has(EVAL_MANIFEST)
        if release.directory and not is_incomplete:
            verify(release.directory)
        if isinstance(release, Evaluation):
            page = evaluation_page(release, sample)
        else:
            page = benchmark_page(release, sample)
        path = Path(out or release.directory or ".")
        path = path / _NAME if path.is_dir() else path
        if path.suffix.lower() not in (".html", ".htm"):  # So a slip cannot overwrite a published file.
            raise Error.at(path, "is no name for a web page", "End it in .html.")
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, html := render(page))
        return Written(str(path), release.id, len(html), page.shown, page.total)
