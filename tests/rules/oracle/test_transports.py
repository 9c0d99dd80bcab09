"""One suite for both transports, then what only a remote oracle can get wrong."""

import json
import shutil
import subprocess
import threading
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
import yaml

import bfcl
from rules.canonical import value_hash
from rules.oracle.credentials import POLICY_VARIABLE, policy_granting
from rules.oracle.interface import Assert, Call, Describe, Fault, Reset, State, StateDigest, ask
from rules.oracle.spec import Limits, OracleSpec
from rules.oracle.transports import open_oracle
from rules.pack.endpoint import read_endpoint
from rules.pack.layout import locate_pack
from rules.pack.loading import load_pack
from rules.pack.normalized import oracle_code
from store.local import open_store
from tests.support.chat_server import ChatServer
from tests.support.players import Player
from tests.support.tiny import replays, tiny

SECRET = "s3cret-t0ken-9f2c"
BODY = """
if word == "raise": raise KeyError("shelf")
if word == "hang": time.sleep(3)
if word == "nan": return {"x": float("nan")}
if word == "keep": state["kept"] = [ctx.task_id, ctx.seed, ctx.turn_index, ctx.clock.isoformat()]
"""
JUDGE = """
def assert_acted(*, state, trace, ctx, **_):
    assert state.pop("kept")[2] == ctx.turn_index == trace[-1]["turn_index"]
"""


def as_client(project, folder, config):
    """A copy of the project that has an endpoint in place of its backend."""
    client = project.copy(folder, warm=False)
    (client.pack / "backend.py").unlink()
    (client.pack / "endpoint_config.yaml").write_text(config)
    return client


@pytest.fixture(scope="module", params=["python", "http"])
def oracle(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("transport")
    project = tiny(folder, body=BODY, files={"assertions.py": JUDGE})
    with ExitStack() as stack:
        if request.param == "http":
            served = stack.enter_context(bfcl.serve(project.pack, store=project.store))
            project = as_client(project, folder / "client", served.endpoint_config)
        objects = stack.enter_context(open_store(project.store)).objects
        snapshot = locate_pack(project.pack / "manifest.yaml", {}, [folder]).snapshot(objects)
        code = oracle_code(load_pack(snapshot, objects), snapshot, objects, with_reserved_rows=False)
        yield stack.enter_context(
            open_oracle(OracleSpec(code, "2030-01-02T03:04:05Z", Limits(1.5)), objects)
        )[0]


def test_an_oracle_describes_its_tools_and_assertions(oracle):
    with oracle.session() as session:
        found = ask(session, Describe())
    assert (found["tools"], found["assertions"]) == (["act"], {"assert_acted": True})


def test_an_episode_has_its_context_and_assertions_see_its_state_and_calls(oracle):
    judge = Assert("assert_acted", {})
    with oracle.session() as session:
        replies = session.run(
            [Reset("t1", 2**64 - 1), Call("act", {"word": "keep"}, 3), State(), judge, judge]
        )
    assert json.loads(replies[2])["kept"] == ["t1", 2**64 - 1, 3, "2030-01-02T03:04:05+00:00"]
    assert [json.loads(reply)["status"] for reply in replies[3:]] == ["passed", "passed"]


def test_sessions_share_nothing_and_a_reset_starts_afresh(oracle):
    with oracle.session() as one, oracle.session() as other:
        fresh = other.run([Reset("b", 1), StateDigest()])[1]
        assert one.run([Reset("a", 1), Call("act", {"word": "keep"}), StateDigest()])[2] != fresh
        assert other.run([StateDigest()]) == one.run([Reset("a", 1), StateDigest()])[1:] == [fresh]


@pytest.mark.parametrize(
    ("word", "is_mishap", "detail"),
    [("raise", False, "KeyError"), ("nan", False, "not JSON"), ("hang", True, "time limit")],
)
def test_a_fault_says_whose_it_is_and_keeps_the_replies_before_it(oracle, word, is_mishap, detail):
    with oracle.session() as session, pytest.raises(Fault, match=detail) as caught:
        session.run([Reset("t", 1), Call("act", {"word": "calm"}), Call("act", {"word": word})])
    assert (caught.value.is_mishap, caught.value.replies) == (is_mishap, [b"null", b'{"word":"calm"}'])


def test_parcels_over_https_with_a_token_is_gold_gives_the_same_rows_and_leaks_nothing(
    built_parcels, tmp_path, monkeypatch
):
    tls = {"certificate": tmp_path / "cert.pem", "key": tmp_path / "key.pem"}
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=oracle -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [*request.split(), "-out", tls["certificate"], "-keyout", tls["key"]], check=True, capture_output=True
    )
    monkeypatch.setenv("ORACLE_TOKEN", SECRET)
    with bfcl.serve(built_parcels.pack, token_env="ORACLE_TOKEN", **tls) as served:
        client = as_client(built_parcels, tmp_path / "client", served.endpoint_config)
        assert "which nothing grants" in str(client.refusal())
        (tmp_path / "policy.json").write_text(policy_granting(served.url, ["ORACLE_TOKEN"]))
        monkeypatch.setenv(POLICY_VARIABLE, str(tmp_path / "policy.json"))
        assert "CERTIFICATE_VERIFY_FAILED" in str(client.refusal())
        shutil.copy(tls["certificate"], client.pack)
        client.append("endpoint_config.yaml", "tls: {ca_bundle_path: cert.pem}")
        done = client.run("build")
        assert "HTTP 401" in client.run("build", env={"ORACLE_TOKEN": "wrong"}).stderr
    assert client.rows() == built_parcels.rows()
    assert client.json()["oracle"]["endpoint_metadata"]["oracle_id"] == "parcels"
    report = client.json("stage_cache/oracle_validation_report.json")
    assert [check["id"] for check in report["extra_checks"]][-2:] == ["MP6", "A1"]
    written = [path.read_bytes() for path in (tmp_path / "client").rglob("*") if path.is_file()]
    assert SECRET.encode() not in b"".join([*written, done.stdout.encode(), done.stderr.encode()])


def test_the_pinned_identity_is_checked_even_by_a_build_with_nothing_to_do(tmp_path):
    project = tiny(tmp_path)
    with bfcl.serve(project.pack) as served:
        client = as_client(project, tmp_path / "client", served.endpoint_config)
        client.build()
        assert client.build().status == "up_to_date"
        with ChatServer(lambda _: {"role": "assistant", "content": "OK"}) as model:
            scored = bfcl.evaluate(
                client.out, model="m", base_url=model.url, out=tmp_path / "scores", store=client.store
            )
        assert scored.status == "complete"
    assert "does not answer" in str(client.refusal())
    with pytest.raises(bfcl.Error, match="does not answer"):
        bfcl.preview(client.config, store=client.store)
    project.append("backend.py", "# changed")
    with bfcl.serve(project.pack, port=httpx.URL(served.url).port):
        assert "is not the pinned oracle: content_digest" in str(client.refusal())


IDENTITY = {"oracle_id": "tiny", "oracle_version": "1", "content_digest": "sha256:" + "a" * 64}


@contextmanager
def scripted(tmp_path, on_call, *, shares_state=False, more=None):
    """A client of an oracle written by someone else. `on_call` may answer a call with a status and a body."""
    states, seen = {}, {"calls": [], "connections": 0}
    identity = {"protocol_version": "bfcl-oracle-http-v1", **IDENTITY}

    class Handler(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def setup(self):
            seen["connections"] += 1
            super().setup()

        def answer(self):
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
            route = self.path.split("/")[2:]
            status, reply = 200, {"metadata": identity, "tools": {"tools": ["act"]}}.get(route[0], {})
            if route == ["sessions"]:
                reply = {"session_id": f"s/{len(states)}", "oracle": identity}
                states[f"s%2F{len(states)}"] = {}
            elif route[-1] == "state":
                reply = {"sessions": len(states)} if shares_state else states[route[1]]
            elif route[-1] == "calls":
                seen["calls"].append((route[1], word := body["arguments"]["word"]))
                status, reply = on_call(word, self.headers) or (
                    200,
                    {"error": {"code": "no"}} if word == "no" else {},
                )
            data = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
            self.send_response(status)
            self.send_header("Content-Length", len(data))
            self.end_headers()
            self.wfile.write(data)

        do_GET = do_POST = do_DELETE = answer

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        config = {
            "protocol_version": identity["protocol_version"],
            "base_url": f"http://127.0.0.1:{server.server_port}/",
        }
        config |= {"expected": IDENTITY} | (more or {})
        seen["url"] = config["base_url"]
        yield as_client(tiny(tmp_path), tmp_path / "client", yaml.dump(config)), seen
        server.shutdown()


@pytest.mark.parametrize("status", [500, 503])
def test_an_outage_is_never_cached_and_a_call_is_never_sent_twice_in_a_session(tmp_path, status):
    is_down = [True]
    with scripted(tmp_path, lambda word, _: is_down and word == "odd" and (status, "down")) as (client, seen):
        assert client.build().published_rows == 1
        assert len(seen["calls"]) == len(set(seen["calls"])) > seen["connections"]
        is_down.clear()
        assert client.build().published_rows == 2


@pytest.mark.parametrize("status", [200, 500])
def test_a_secret_that_the_server_echoes_goes_no_further(tmp_path, monkeypatch, status):
    monkeypatch.setenv("TENANT_KEY", SECRET)
    monkeypatch.setenv(POLICY_VARIABLE, str(tmp_path / "policy.json"))

    def echo(word, headers):
        return word == "odd" and (status, {"you_sent": headers["X-Tenant"]})

    with scripted(tmp_path, echo, more={"auth": {"headers": {"X-Tenant": "TENANT_KEY"}}}) as (client, seen):
        (tmp_path / "policy.json").write_text(policy_granting(seen["url"], ["TENANT_KEY"]))
        result = client.build()
    assert replays(client)["odd"]["reason"] == "executable_replay_failed"
    written = [path.read_bytes() for path in (tmp_path / "client").rglob("*") if path.is_file()]
    assert SECRET.encode() not in b"".join([*written, repr(result).encode()])


def test_a_reply_in_another_encoding_is_not_published_garbled(tmp_path):
    reply = '{"city": "Köln"}'.encode("latin-1")
    with scripted(tmp_path, lambda word, _: word == "odd" and (200, reply)) as (client, _):
        assert client.build().published_rows == 1
    assert "not JSON in UTF-8" in replays(client)["odd"]["detail"]


def test_sessions_that_share_state_are_not_gold(tmp_path):
    with scripted(tmp_path, lambda *_: None, shares_state=True) as (client, _):
        assert "episode_state_leaked" in [problem.code for problem in client.refusal().problems]


@pytest.mark.parametrize(("document", "is_gold"), [({}, True), ({"level": "L2"}, False)])
def test_a_declared_attestation_must_match_its_digest(tmp_path, document, is_gold):
    attestation = {"kind": "bfcl-endpoint-conformance-v1", "expected_digest": value_hash(document)}
    with scripted(tmp_path, lambda *_: None, more={"attestation": attestation}) as (client, _):
        assert client.run("build").returncode == (0 if is_gold else 2)


@pytest.mark.parametrize(
    "url",
    [
        "http://oracle.invalid",
        "https://me:pw@oracle.invalid",
        "https://oracle.invalid?a=1",
        "ftp://localhost",
        "https://oracle..invalid",
    ],
)
def test_an_unsafe_url_is_refused_when_the_config_is_read(url):
    config = {"protocol_version": "bfcl-oracle-http-v1", "base_url": url, "expected": IDENTITY}
    with pytest.raises(bfcl.Error, match="base_url is not usable"):
        read_endpoint(yaml.dump(config).encode(), "endpoint_config.yaml")


def test_serve_refuses_a_key_with_no_certificate(built_starter):
    with pytest.raises(bfcl.Error, match="no certificate"), bfcl.serve(built_starter.pack, key="key.pem"):
        pass


def test_serve_asks_for_the_pack_when_it_is_given_the_project(built_starter):
    with pytest.raises(bfcl.Error, match="is no pack"), bfcl.serve(built_starter.root):
        pass


def test_serve_needs_a_token_off_loopback_and_turns_web_pages_away(built_starter):
    with (
        pytest.raises(bfcl.Error, match="no token is set"),
        bfcl.serve(built_starter.pack, host="oracle.invalid"),
    ):
        pass
    with built_starter.start("serve", "pack", "--port", 0, "--json") as server:
        try:
            url = json.loads(server.stdout.readline())["url"]
            statuses = [
                httpx.get(f"{url}/v1/tools", headers=headers).status_code
                for headers in ({}, {"Origin": "null"}, {"Host": "a.invalid"})
            ]
            statuses += [
                httpx.post(f"{url}/v1/sessions", content=b"{").status_code,
                httpx.get(f"{url}/v1/sessions/x/state").status_code,
            ]
        finally:
            server.terminate()
    assert statuses == [200, 403, 403, 400, 404]


@contextmanager
def through_serve(project):
    """The overrides that make a project's own build use its served copy."""
    with bfcl.serve(project.pack) as served:
        (project.root / "endpoint.yaml").write_text(served.endpoint_config)
        yield {"oracle_pack.endpoint_config_path": "endpoint.yaml"}


def wrap_results(project, extra):
    project.append(
        "backend.py", f"_call = call_tool\ncall_tool = lambda *a, ctx: _call(*a, ctx=ctx) | {extra}"
    )


def test_a_served_backend_sees_keys_in_their_order_and_is_scored_without_the_store(starter, tmp_path):
    starter.append("backend.py", "_reset, keys = reset, []")
    starter.append("backend.py", "def reset(**k): keys[:] = k['fixtures']['books'][0]; _reset(**k)")
    wrap_results(starter, "{'keys': keys}")
    starter.build()
    local = starter.rows()
    with through_serve(starter) as overrides, ChatServer(Player(local)) as model:
        starter.build(overrides=overrides)
        scored = bfcl.evaluate(
            starter.out,
            model="m",
            base_url=model.url,
            out=tmp_path / "s",
            pack=starter.pack,
            store=tmp_path / "new",
        )
    assert starter.rows() == local
    assert scored.candidates[0].successful_tasks == len(local)


def test_serving_does_not_hide_set_order_from_the_gate(starter):
    wrap_results(starter, "{'letters': list(set('abcdefgh'))}")
    with through_serve(starter) as overrides:
        assert "nondeterministic" in str(starter.refusal(overrides=overrides))


def test_the_served_digest_covers_what_the_import_reads_outside_the_pack(starter, tmp_path):
    starter.append("backend.py", f"RATE = open({str(rate := tmp_path / 'rate.txt')!r}).read()")
    digests = []
    for text in ("1", "1", "2"):
        rate.write_text(text)
        with bfcl.serve(starter.pack) as served:
            digests.append(yaml.safe_load(served.endpoint_config)["expected"]["content_digest"])
    assert digests[0] == digests[1] != digests[2]


def test_a_secret_in_place_of_its_variable_is_not_repeated():
    with pytest.raises(bfcl.Error, match="bearer_token_env is not valid") as caught:
        read_endpoint(f"auth: {{bearer_token_env: {SECRET}}}".encode(), "endpoint_config.yaml")
    assert SECRET not in str(caught.value)
