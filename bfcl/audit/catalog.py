"""What the provenance index holds of a run.

An entry's members are places in the run's `rows` entry, which lists its published or scored tasks.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from zlib import crc32

from bfcl.audit import fixtures, tables
from bfcl.audit.releases import KINDS, Evaluation, Publication, Release, of_run, pack_name
from bfcl.audit.stages import INSTANCES
from store.digests import digest_of, encode
from store.lineage import links
from store.objects import File, Objects
from store.provenance import Entry, Section
from store.runs import Run

VERSION = 4  # Raise it with any change to the entries, and each store indexes its runs again.
VARIANTS = "+"  # Ends the name of the shard that holds the paraphrases of another.


def describe(objects: Objects, run: Run) -> Iterator[Section]:
    if run.kind not in KINDS:
        return
    release = of_run(run, objects)
    yield Section(digest_of(encode(run)), partial(_own, release, run))
    yield Section(run.trace.digest, partial(_steps, objects, run))
    ids = list(dict.fromkeys(tables.task_ids(release, release.table))) if release.has(release.table) else []
    listing = digest_of(encode(ids))
    yield Section(listing, lambda: [Entry("", "rows", members=ids)])
    if isinstance(release, Publication):
        # No table here holds wording, so a run that only rewords shares this, the largest section.
        sources = INSTANCES, *fixtures.EPISODES, fixtures.FIXTURES, fixtures.PACK_MANIFEST
        key = digest_of(encode([listing, *(release.files[name] for name in sources)]))
        yield Section(key, partial(_tasks, release, ids))


def bare(content_hash: str) -> str:
    return content_hash.removeprefix("sha256:").removeprefix("blake3:")


def _own(release: Release, run: Run) -> Iterator[Entry]:
    for name in {bare(run.id), run.id.rpartition("-")[2], run.files.digest}:
        yield Entry(name, "run")
    for name, file in release.files.items():
        yield from _hashes(file, "file", name)
    for ref in (run.trace, run.recipe):
        yield Entry(ref.digest, "object")
    yield from _inputs(release, run)
    yield from _models(release)
    is_partial = isinstance(release, Evaluation) and release.manifest.partial
    yield from (Entry(source, "source", "partial" if is_partial else "") for source in release.sources)
    if isinstance(release, Evaluation):
        yield from (Entry(bare(each.aggregate_hash), "run") for each in release.manifest.candidates)


def _hashes(file: File, kind: str, label: str, members: list[int] | None = None) -> list[Entry]:
    return [Entry(name, kind, label, members) for name in (file.content.digest, file.sha256)]


def _inputs(release: Release, run: Run) -> Iterator[Entry]:
    cases = None
    if isinstance(release, Publication):
        cases = release.roles()["validation_cases"]
        for name in (bare(release.manifest.pack.content_hash), run.inputs.digest):
            yield Entry(name, "input", "the pack")
        for name in (release.manifest.generation_config_hash, release.manifest.resolved_config_hash):
            yield Entry(bare(name), "input", "the config")
    for entry, file in release.objects.get(run.inputs).files.items():
        members = list[int]() if pack_name(entry) == cases else None  # Only the gate reads the cases.
        yield from _hashes(file, "input", pack_name(entry), members)
        yield Entry(pack_name(entry), "input_name", file.sha256, members)


def _models(release: Release) -> Iterator[Entry]:
    for model in release.models():
        members = None
        if model.role == "paraphrase":
            authors = tables.read(release, release.table, "paraphrase_model")[0].to_pylist()
            members = [place for place, author in enumerate(authors) if author]
        yield from (Entry(name, "model", model.role, members) for name in (model.name, *model.aliases))


def _steps(objects: Objects, run: Run) -> Iterator[Entry]:
    entries: dict[tuple[str, str], set[str]] = defaultdict(set)
    for step in links(run, objects):
        record = step.record
        entries[record.key, "action"].add(step.subject)
        for digest in (*record.outputs, *([record.evidence.digest] if record.evidence else ())):
            entries[digest, "object"].add(step.subject)
        for name, value in record.discovered.items():
            if name.startswith(("file:", "path:")):
                entries[value, "input"].add(name.partition(":")[2])
    for (name, kind), labels in entries.items():
        yield Entry(name, kind, min(labels) if len(labels) == 1 or kind == "input" else "")


def _tasks(publication: Publication, published: list[str]) -> Iterator[Entry]:
    places = {task_id: place for place, task_id in enumerate(published)}
    members: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
    for task_id, template_id, shard, tools in _origins(publication):
        own = [places[task_id]] if task_id in places else []
        yield Entry(task_id, "task", shard, own)
        shards = [(name, "shard") for name in {shard, shard.removesuffix(VARIANTS)}]
        for key in ((template_id, "template"), *shards, *((tool, "tool") for tool in tools)):
            members[key] += own
    yield from (Entry(name, kind, name, sorted(found)) for (name, kind), found in members.items())
    yield Entry("", "gold", members=_gold_checksums(publication, places))
    for row, ids in fixtures.touching(publication, fixtures.keyed_rows(publication)[0]).items():
        yield Entry(row[1], "row", fixtures.label(row), sorted(places[each] for each in ids & places.keys()))


def _gold_checksums(publication: Publication, places: dict[str, int]) -> list[int]:
    """Of each published task's calls and results: enough to tell which of them an edit changed."""
    checksums = [0] * len(places)
    for name, column in fixtures.EPISODES.items():
        for group in tables.groups(publication, name, "task_id", column):
            for task_id, text in zip(group[0].to_pylist(), group[1].cast("binary").to_pylist(), strict=True):
                if (place := places.get(task_id)) is not None:
                    checksums[place] = crc32(text, checksums[place])
    return checksums


def _origins(publication: Publication) -> Iterator[tuple[str, str, str, list[str]]]:
    """Each task, dropped or not, with its template, its shard and its tools."""
    from rules.generate.expand import SHARD_SIZE

    counts, tools, shards = Counter[str](), {}, {}
    table = tables.read(publication, INSTANCES, "task_id", "base_task_id", "template_id", "tools_present")
    rows = zip(*(column.to_pylist() for column in table.columns[:3]), strict=True)
    for number, (task_id, base, template_id) in enumerate(rows):
        if template_id not in tools:
            tools[template_id] = table["tools_present"][number].as_py()
        if task_id == base:
            shards[base] = f"{template_id}#{counts[template_id] // SHARD_SIZE}"
            counts[template_id] += 1
        shard = shards[base] if task_id == base else shards[base] + VARIANTS
        yield task_id, template_id, shard, tools[template_id]
