"""Reading a release's Parquet tables, a row group at a time."""

from collections.abc import Collection, Iterator
from typing import Any

from bfcl.audit.releases import Release
from rules.canonical import Json


def parquet(release: Release, name: str) -> Any:
    import pyarrow.parquet as pq

    with release.reading(name) as path:
        # Most rows share one long `tools` text, which would be most of the table if it were written out.
        shared = {"tools"}.intersection(pq.read_schema(path).names)
        return pq.ParquetFile(path, read_dictionary=list(shared))


def read(release: Release, name: str, *columns: str) -> Any:
    """Narrow columns of a table, whole."""
    with release.reading(name):
        return parquet(release, name).read(list(columns)).select(columns)


def task_ids(release: Release, name: str) -> list[str]:
    ids: list[str] = read(release, name, "task_id")["task_id"].to_pylist()
    return ids


def groups(release: Release, name: str, *columns: str) -> Iterator[Any]:
    with release.reading(name):
        file = parquet(release, name)
        for number in range(file.num_row_groups):
            yield file.read_row_group(number, list(columns) or None)


def rows_of(release: Release, name: str, task_ids: Collection[str], near: float = 0) -> dict[str, Json]:
    """These tasks' rows. The search starts at `near`, a share of the table, since tables agree in order."""
    wanted, found = set(task_ids), dict[str, Json]()
    with release.reading(name):
        file = parquet(release, name)
        count = file.num_row_groups
        for number in sorted(range(count), key=lambda number: abs(number + 0.5 - near * count)):
            if len(found) == len(wanted):
                break
            ids = file.read_row_group(number, ["task_id"], use_threads=False)["task_id"].to_pylist()
            if places := [place for place, task_id in enumerate(ids) if task_id in wanted]:
                group = file.read_row_group(number)
                found |= {ids[place]: group.slice(place, 1).to_pylist()[0] for place in places}
    return found
