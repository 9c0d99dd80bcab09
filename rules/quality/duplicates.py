"""Clusters of linked rows, and which row represents each."""

from msgspec import Struct

from rules.canonical import canonical, sha256
from rules.grouping import grouped
from rules.quality.candidates import Candidate, Candidates
from rules.quality.goals import Goals
from rules.quality.similarity import Link
from store.digests import Ref


class Deduplication(Struct, frozen=True):
    links: Ref[list[Link | None]]
    embedding_signature: str
    model_identifier: str
    eps: float
    remove_duplicates: bool
    representative_source_preference: list[str]
    seed: int


class Rank(Struct, frozen=True, order=True, gc=False):
    """The least in a cluster is its representative."""

    exceeds_limits: bool
    flaws: int
    source: int
    lottery: str


class Cluster(Struct, frozen=True, gc=False):
    representative: int  # The index of a row.
    least_task_id: str
    id: str | None  # None for a row on its own.


def rank(pool: Candidates, row: Candidate, goals: Goals, settings: Deduplication) -> Rank:
    preference = [*settings.representative_source_preference, row.source]
    lottery = sha256(canonical({"seed": settings.seed, "task_id": row.task_id}))
    return Rank(bool(goals.exceeded(pool.kind(row))), row.flaws, preference.index(row.source), lottery)


def clusters_of(pool: Candidates, links: list[Link | None], ranks: list[Rank]) -> list[Cluster]:
    """That of each row."""
    roots: list[int] = []
    for index, link in enumerate(links):
        roots.append(roots[link.predecessor] if link else index)
    clusters = {}
    for root, members in grouped(range(len(roots)), roots.__getitem__).items():
        ids = sorted(pool.rows[index].task_id for index in members)
        name = f"dedup-{sha256(canonical(ids))[:20]}" if len(ids) > 1 else None
        clusters[root] = Cluster(min(members, key=ranks.__getitem__), ids[0], name)
    return [clusters[root] for root in roots]
