"""Secrets for a remote oracle. A pack only names them, and the user must grant each to its URL.

Otherwise a pack from someone else could send any environment variable to a server of its choosing.
"""

import json
import os
from pathlib import Path
from typing import Literal

import msgspec

from rules.canonical import value_hash
from rules.documents.text import parse_json, read_file
from rules.pack.endpoint import Endpoint, Reference, as_reference
from store.errors import Error

POLICY_VARIABLE = "BFCL_ENDPOINT_CREDENTIAL_POLICY"


class _Grant(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    base_url: str
    credential_references: list[Reference | str]


class _Policy(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    schema_version: Literal["bfcl-endpoint-credential-policy-v1"]
    grants: list[_Grant]


def policy_granting(url: str, variables: list[str]) -> str:
    policy = _Policy("bfcl-endpoint-credential-policy-v1", [_Grant(url, [*variables])])
    return json.dumps(msgspec.to_builtins(policy))


def secrets_of(endpoint: Endpoint) -> dict[str, str]:
    """By the header that carries each."""
    references = endpoint.auth.references
    if references:
        _check_granted(endpoint, set(references.values()))
        _check_context(endpoint, set(references.values()))
    return {header: secret_in(reference.name) for header, reference in references.items()}


def secret_in(variable: str) -> str:
    secret = os.environ.get(variable, "").strip()
    if not (secret and secret.isascii() and secret.isprintable()):
        raise Error.at(f"${variable}", "is empty, or is not one line of ASCII", "Export the secret in it.")
    return secret


def _check_granted(endpoint: Endpoint, wanted: set[Reference]) -> None:
    names = sorted(reference.name for reference in wanted)
    example = policy_granting(endpoint.url, names)
    mend = f"If you trust it, save {example} and name that file in {POLICY_VARIABLE}."
    granted = set()
    if path := os.environ.get(POLICY_VARIABLE):
        try:
            policy = msgspec.convert(parse_json(read_file(Path(path), mend), path), _Policy)
        except msgspec.ValidationError as error:
            raise Error.at(path, f"is no credential policy: {error}", mend) from None
        grants = [grant for grant in policy.grants if grant.base_url.rstrip("/") == endpoint.url]
        granted = {as_reference(each) for grant in grants for each in grant.credential_references}
    if not wanted <= granted:
        raise Error.at(endpoint.url, f"the pack would send it {', '.join(names)}, which nothing grants", mend)


def _check_context(endpoint: Endpoint, references: set[Reference]) -> None:
    pinned = endpoint.identity
    context = {key: pinned.get(key) for key in ("principal_digest", "permission_digest")}
    ordered = sorted(references, key=lambda reference: reference.name)
    context["credential_references_digest"] = value_hash(msgspec.to_builtins(ordered))
    context["schema_version"] = "bfcl-authorization-context-v1"
    stated = pinned.get("authorization_context_digest")
    if stated and (None in context.values() or stated != value_hash(context)):
        cause = "authorization_context_digest is not that of these credentials, principal and permissions"
        raise Error.at(endpoint.url, cause, "Pin all three digests again, from /v1/metadata.")
