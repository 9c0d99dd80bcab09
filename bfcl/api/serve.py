"""`bfcl serve`."""

import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import uvicorn
import yaml
from msgspec import Struct

from bfcl.api.workspace import StrPath, opened_store
from rules.canonical import Json, value_hash
from rules.oracle.credentials import secret_in
from rules.oracle.episodes import Servers
from rules.oracle.interface import Describe, Description, Fault, Oracle, ask
from rules.oracle.service import Service
from rules.oracle.spec import Limits, OracleSpec
from rules.pack.endpoint import PROTOCOL, is_loopback
from rules.pack.layout import locate_pack
from rules.pack.loading import load_pack
from rules.pack.normalized import oracle_code
from store.errors import FAILURE, Error, Problem
from store.objects import Objects

# The client keeps the real deadlines. These only reclaim a process that hangs.
_LIMITS = Limits(60, 60, 60, 60, 600)
_EPOCH = "1970-01-01T00:00:00+00:00"  # Each session brings its own clock.


class Served(Struct, frozen=True):
    url: str
    endpoint_config: str  # The YAML that makes a pack use this server, and pins it.


@contextmanager
def serve(
    pack: StrPath,
    *,
    host: str = "127.0.0.1",
    port: int = 0,
    token_env: str | None = None,
    certificate: StrPath | None = None,
    key: StrPath | None = None,
    store: StrPath | None = None,
) -> Iterator[Served]:
    """Serve a Python pack over Oracle HTTP v1, until the block ends. Port 0 takes a free one.

    It serves a snapshot, so later edits need a restart. Off loopback it needs a token.
    """
    if not (token_env or is_loopback(host)):
        raise Error.at(
            host, "is open to other machines, and no token is set", "Name a variable in --token-env."
        )
    if key and not certificate:
        raise Error.at(key, "is a key with no certificate", "Give that too, with --certificate.")
    token = secret_in(token_env) if token_env else None
    with opened_store(store) as opened, ExitStack() as stack:
        spec, expected = _load(Path(pack), opened.objects)
        servers = stack.enter_context(Servers(spec, opened.objects))
        tools = _tools(servers.first, pack)
        servers.look_outside()  # Clients cache by the digest, so it covers what the import read, too.
        expected["content_digest"] = value_hash([spec.code.files.digest, servers.observed])
        identity = {"protocol_version": PROTOCOL, **expected}
        service = Service((servers.first, servers.second), identity, tools, token)
        stack.callback(service.close)
        address = stack.enter_context(_listening(service, host, port, certificate, key))
        url = f"{'https' if certificate else 'http'}://{address}"
        config: Json = {"protocol_version": PROTOCOL, "base_url": url, "expected": expected}
        if token_env:
            config["auth"] = {"bearer_token_env": token_env}
        yield Served(url, yaml.safe_dump(config, sort_keys=False))


def _load(path: Path, objects: Objects) -> tuple[OracleSpec, Json]:
    manifest = (path / "manifest.yaml" if path.is_dir() else path).resolve()
    if not manifest.is_file():
        raise Error.at(path, "is no pack", "Name the folder that holds manifest.yaml, or that file.")
    layout = locate_pack(manifest, {}, [Path("/")])
    if "backend" not in layout.roles:
        raise Error.at(path, "has no Python backend to serve", "Name the pack that holds backend.py.")
    snapshot = layout.snapshot(objects)
    try:
        loaded = load_pack(snapshot, objects)
    except Error as error:
        raise Error(
            *(Problem(layout.place(each.where), each.cause, each.mend) for each in error.problems)
        ) from None
    code = oracle_code(loaded, snapshot, objects, with_reserved_rows=False)
    names = {"oracle_id": loaded.manifest.pack_id, "oracle_version": loaded.manifest.version}
    return OracleSpec(code, _EPOCH, _LIMITS), names


def _tools(oracle: Oracle, pack: StrPath) -> list[str]:
    try:
        with oracle.session() as session:
            described: Description = ask(session, Describe(), Description)
    except Fault as fault:
        described = Description(backend_error=fault.detail)
    lacks = ", ".join(f"it lacks {name}" for name in described.missing_symbols)
    if trouble := described.backend_error or lacks:
        raise Error.at(pack, f"its backend does not load: {trouble}", "`bfcl build prepare` says more.")
    return described.tools


@contextmanager
def _listening(
    service: Service, host: str, port: int, certificate: StrPath | None, key: StrPath | None
) -> Iterator[str]:
    config = uvicorn.Config(
        service.application(),
        log_config=None,
        access_log=False,
        lifespan="off",
        ssl_certfile=certificate,
        ssl_keyfile=key,
        timeout_keep_alive=120,  # Longer than clients keep an idle connection, so that they close it first.
        timeout_graceful_shutdown=1,
    )
    try:
        config.load()
    except OSError as error:
        raise Error.at(
            certificate, f"is no usable certificate and key: {error}", "Give both in PEM form."
        ) from None
    family, shown_host = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise Error.at(
            f"{host}:{port}", f"cannot be listened on: {error.strerror}", "Choose another.", status=FAILURE
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Connections inherit it.
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
    with listener:
        thread.start()
        try:
            yield f"{shown_host}:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()
