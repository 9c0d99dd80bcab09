"""`endpoint_config.yaml`: where a remote oracle is, and who it must prove to be."""

import ipaddress
import re
from collections.abc import Iterator
from typing import Annotated, Literal
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta, field
from msgspec.structs import replace

from rules.canonical import Json
from rules.config.blocks import Block, Sha256
from rules.documents.nodes import parse_yaml
from rules.documents.typed import Count, Text, read_leniently
from store.errors import Problem, refuse

PROTOCOL = "bfcl-oracle-http-v1"
MAX_BYTES = 10 << 20

Variable = Annotated[
    str, Meta(pattern=r"^[A-Z][A-Z0-9_]{0,127}\Z", description="an environment variable's name")
]
HeaderName = Annotated[str, Meta(pattern=r"^[A-Za-z0-9!#$%&'*+.^_`|~-]+\Z", description="a header's name")]

_QUOTING_AUTH = re.compile(r"\A(auth\S*) cannot be `.*", re.DOTALL)
_OWN_HEADERS = {"authorization", "host", "content-length"}


class Reference(Block, frozen=True):
    """Where a secret is kept."""

    resolver: Literal["environment", "secret_manager"]
    name: Variable
    provider: Text | None = None
    version: Text | None = None
    schema_version: Literal["bfcl-credential-reference-v1"] = "bfcl-credential-reference-v1"


def as_reference(written: Reference | str) -> Reference:
    return Reference("environment", written) if isinstance(written, str) else written


class Expected(Block, frozen=True, omit_defaults=True):
    oracle_id: Text
    oracle_version: Text
    content_digest: Sha256
    principal_digest: Sha256 | None = None
    permission_digest: Sha256 | None = None
    authorization_context_digest: Sha256 | None = None


class Auth(Block, frozen=True):
    bearer_token_env: Variable | None = None
    bearer_token_ref: Reference | Variable | None = None
    headers: dict[HeaderName, Reference | Variable] = {}

    @property
    def references(self) -> dict[str, Reference]:
        """By the header that carries each."""
        bearer = self.bearer_token_env or self.bearer_token_ref
        written = self.headers | ({"Authorization": bearer} if bearer else {})
        return {header: as_reference(each) for header, each in written.items()}


class Tls(Block, frozen=True):
    ca_bundle_path: Text | None = None


class Attestation(Block, frozen=True):
    kind: Literal["bfcl-endpoint-conformance-v1"]
    expected_digest: Sha256


class Endpoint(Block, frozen=True):
    protocol_version: Literal["bfcl-oracle-http-v1"]
    base_url: Text
    expected: Expected
    auth: Auth = field(default_factory=Auth)
    tls: Tls = field(default_factory=Tls)
    attestation: Attestation | None = None
    max_request_bytes: Count = MAX_BYTES
    max_response_bytes: Count = MAX_BYTES

    @property
    def url(self) -> str:
        return self.base_url.strip().rstrip("/")

    @property
    def identity(self) -> Json:
        return normal_identity({"protocol_version": PROTOCOL, **msgspec.to_builtins(self.expected)})


def normal_identity(stated: Json) -> Json:
    """Digests are the same in any case, and null is the same as absent."""
    return {
        key: str(value).lower() if key.endswith("_digest") else value
        for key, value in stated.items()
        if value is not None
    }


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def read_endpoint(data: bytes, name: str) -> Endpoint:
    node = parse_yaml(data, name)
    endpoint, mistakes = read_leniently(node, Endpoint)
    # What stands in place of a variable's name may be the secret itself.
    refuse(replace(each, cause=_QUOTING_AUTH.sub(r"\1 is not valid", each.cause)) for each in mistakes)
    refuse(Problem(node.place(key), f"{key} {cause}", mend) for key, cause, mend in _faults(endpoint))
    return endpoint


def _faults(endpoint: Endpoint) -> Iterator[tuple[str, str, str]]:
    if not _is_sound(endpoint.url):
        mend = "Write https://host/path, with no user, query or fragment. Plain HTTP is for loopback only."
        yield "base_url", "is not usable", mend
    auth = endpoint.auth
    if auth.bearer_token_env and auth.bearer_token_ref:
        yield "auth", "names two bearer tokens", "Keep one."
    for header in auth.headers:
        if header.lower() in _OWN_HEADERS:
            yield "auth", f"cannot set the header {header}", "Use bearer_token_env for a bearer token."
    for reference in auth.references.values():
        if reference.resolver != "environment" or reference.provider or reference.version:
            yield "auth", f"keeps {reference.name} in a secret manager", "Export it, and name the variable."


def _is_sound(url: str) -> bool:
    try:
        parts = urlsplit(url)
        host = (parts.hostname or "").encode("idna").decode()  # As the socket will, which `a..b` fails.
        if not host or parts.port == 0:
            return False
    except ValueError:
        return False
    is_plain = url.isprintable() and not set("?# ") & set(url) and "@" not in parts.netloc
    return is_plain and (parts.scheme == "https" or (parts.scheme == "http" and is_loopback(host)))
