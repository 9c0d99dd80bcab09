"""Whether a candidate is a model that helped to make the benchmark."""

import re
from typing import Literal

from msgspec import Struct

from rules.evaluate.settings import Model

Finding = Literal["match", "different", "unknown"]

_MANIFEST_SCHEME = "bfcl-weight-manifest-v1"


class Identity(Struct, frozen=True):
    """All that is known of who a model is."""

    canonical_id: str | None = None
    provider: str | None = None
    served_model: str | None = None
    source: str | None = None
    model: str | None = None
    revision: str | None = None
    weights_digest: str | None = None

    @property
    def names(self) -> set[str]:
        names = (name.rpartition("/")[2] for name in (self.served_model, self.model) if name)
        return {re.sub(r"[^a-z0-9]", "", name.lower()) for name in names} - {""}


class Exposure(Struct, frozen=True):
    """A model that saw or wrote published rows."""

    role: str
    identity: Identity
    task_ids: frozenset[str]


def identity_of(model: Model) -> Identity:
    weights = model.model_identity
    return Identity(
        model.canonical_id,
        model.provider,
        model.model,
        weights.source,
        weights.model,
        weights.revision,
        weights.weights_digest,
    )


def compare(candidate: Identity, exposed: Identity) -> tuple[Finding, str]:
    """The finding, and the evidence that decides it."""
    if not all(side.canonical_id or side.served_model or side.model for side in (candidate, exposed)):
        return "unknown", "a side names no model"
    finding, evidence = _by_digest(candidate, exposed) or _by_name(candidate, exposed)
    # Quantised or renamed weights have another digest and have seen the same rows.
    if finding == "different" and any(
        _extends(one, other) for one in candidate.names for other in exposed.names
    ):
        return "unknown", "one name extends the other"
    return finding, evidence


def _by_digest(one: Identity, other: Identity) -> tuple[Finding, str] | None:
    if not (one.weights_digest and other.weights_digest):
        return None
    (scheme, _, digits), (other_scheme, _, other_digits) = (
        side.lower().rpartition(":") for side in (one.weights_digest, other.weights_digest)
    )
    if digits == other_digits:
        return "match", "equal weights digests"
    is_comparable = len(digits) == len(other_digits) and not _conflict(scheme, other_scheme)
    if is_comparable and _MANIFEST_SCHEME not in (scheme, other_scheme):
        return "different", "unequal weights digests"
    return None


def _by_name(one: Identity, other: Identity) -> tuple[Finding, str]:
    if _same(one.canonical_id, other.canonical_id):
        return "match", "equal canonical ids"
    if _same(one.served_model, other.served_model) and not _conflict(one.provider, other.provider):
        return "match", "the same served model"
    if _goes_by_canonical_id(one, other) and not _conflict(one.revision, other.revision):
        return "match", "named by its canonical id"
    if not one.names & other.names:
        return (
            ("different", "different names")
            if one.names and other.names
            else ("unknown", "no name to compare")
        )
    if _conflict(one.source, other.source) or not (one.revision and other.revision):
        return "unknown", "a shared name, and no revisions of one source"
    return "match" if _same(one.revision, other.revision) else "different", "the revisions of a shared name"


def _goes_by_canonical_id(candidate: Identity, exposed: Identity) -> bool:
    """A role's server may know it by a local alias, and the candidate's by its public name."""
    is_aliased = not _same(exposed.served_model, exposed.canonical_id)
    return is_aliased and any(
        _same(name, exposed.canonical_id) for name in (candidate.served_model, candidate.model)
    )


def _extends(name: str, exposed: str) -> bool:
    return name != exposed and (exposed in name or exposed.startswith(name))


def _same(one: str | None, other: str | None) -> bool:
    return bool(one and other and one.strip().lower() == other.strip().lower())


def _conflict(one: str | None, other: str | None) -> bool:
    return bool(one and other) and not _same(one, other)
