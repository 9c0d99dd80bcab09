"""The `final_output` stage: choosing the published rows, and reading both tables back."""

from rules.publish.names import PUBLISHED, RAW
from rules.publish.rows import COLUMNS
from rules.publish.screening import Tally
from rules.tables import arrow_schema, write_table
from store.digests import Ref
from store.errors import FAILURE, Problem, refuse
from store.objects import File
from store.rule import Rule, Work


class Select(Rule[File], frozen=True):
    """The raw rows in `order` or, without one, all that screening did not withhold."""

    raw: File
    tallies: list[Ref[Tally]]
    order: Ref[list[str]] | None = None

    libraries = ("pyarrow",)

    def run(self, work: Work) -> File:
        from rules.publish.contract import column, rows_by_id

        raw = work.objects.path(self.raw.content)
        withheld = {task_id for tally in self.tallies for task_id in work.get(tally).withheld}
        ids = (
            work.get(self.order)
            if self.order
            else [each for each in column(raw, "task_id") if each not in withheld]
        )
        return write_table(work.objects, arrow_schema(COLUMNS), rows_by_id(raw, ids))


class ReadBack(Rule[None], frozen=True):
    files: dict[str, File]

    libraries = ("pyarrow",)

    def run(self, work: Work) -> None:
        from rules.publish.contract import breaches

        paths = {name: work.objects.path(file.content) for name, file in self.files.items()}
        found = breaches(paths.get, are_identical=self.files[RAW] == self.files[PUBLISHED])
        refuse(
            (Problem(name, cause, "This is a fault in bfcl: please report it.") for name, cause in found),
            FAILURE,
        )
