"""The profile, paraphrase and judge roles, through whole builds."""

import json
import shutil
import signal
import threading

import pytest

import bfcl
from rules.canonical import canonical, content_hash, value_hash
from rules.generate.constants import constants_of
from rules.generate.guards import Guards
from rules.generate.rewrites import rewrite_violations
from rules.generate.state_machine import Batch, Plan, PlannedCall
from rules.generate.tasks import Task, Update
from tests.support.chat_server import ChatServer, Response, completion
from tests.support.processes import eventually

PASS = {"passed": True, "reason_code": None}
CHECKS = ("language_locale", "fluency_naturalness", "clarity_coherence")
SAMPLES = (
    '{"sample_id": "s", "language": "EN", "messages": [{"role": "user", "content": "hiya, any news?"}]}\n'
)
KEY = "sk-never-written-anywhere"


def says(value):
    return {"role": "assistant", "content": value if isinstance(value, str) else json.dumps(value)}


def question(request):
    return request["response_format"]["json_schema"]["name"], json.loads(request["messages"][1]["content"])


def obliging(request):
    role, asked = question(request)
    if role == "profile":
        return says({"style_hints": [" be brief ", "be brief"], "avoid": []})
    if role == "surface_judge":
        return says(dict.fromkeys(CHECKS, PASS))
    first, *rest = asked["canonical_user_turns"]
    openers = ["Hello.", "Good day."][: asked["requested_variants"]]
    return says({"variants": [{"user_turns": [f"{opener} {first}", *rest]} for opener in openers]})


def with_roles(project, url, *roles, **more):
    """Lets `look_up` (5 tasks) have two variants a task, and `borrow` (8 tasks) one."""
    for template, most in (("look_up", 2), ("borrow", 1)):
        line = f"- template_id: {template}\n"
        if f"{line}  paraphrase" not in (project.pack / "task_templates.yaml").read_text():
            project.edit(
                "task_templates.yaml", line, f"{line}  paraphrase: {{allowed: true, max_variants: {most}}}\n"
            )
    settings = {"surface_quality_validation.enabled": "surface_judge" in roles}
    for role in roles:
        model = {
            "alias": role,
            "provider": "local",
            "model": f"{role}-7b",
            "canonical_id": f"Org/{role}",
            "base_url": url,
        }
        settings[f"lineage.roles.{role}"] = {"enabled": True, "model_config": model}
    if "paraphrase" in roles:
        settings |= {
            "surface_generation.model_paraphrase_enabled": True,
            "surface_generation.paraphrases_per_template": 2,
        }
    if "profile" in roles:
        (project.root / "samples.jsonl").write_text(SAMPLES)
        reference = {"name": "chats", "samples_path": "samples.jsonl", "content_hash": content_hash(SAMPLES)}
        settings |= {
            "reference_benchmark": reference,
            "lineage.profile_influenced_surface": "paraphrase" in roles,
        }
    return settings | more


ALL = ("profile", "paraphrase", "surface_judge")


def count(project, template):
    return sum(
        row["template_id"] == template and not row["variant_index"]
        for row in project.rows("benchmark_raw.parquet")
    )


def test_variants_change_only_the_users_words_and_the_manifest_says_who_read_them(
    starter, tmp_path, monkeypatch
):
    originals = {row["task_id"]: row for row in starter.rows()}
    monkeypatch.setenv("ROLE_KEY", KEY)
    with ChatServer(obliging) as server:
        settings = with_roles(starter, server.url, *ALL) | {
            "lineage.roles.paraphrase.model_config.api_key_env": "ROLE_KEY"
        }
        forecast = bfcl.dry_run(starter.config, overrides=settings, store=starter.store)
        assert server.requests == []
        result = starter.build(overrides=settings)
    assert forecast.model_requests == result.model_requests == len(server.requests)
    rows, manifest = starter.rows(), starter.json()
    assert rows[: len(originals)] == list(originals.values())
    assert len(rows) - len(originals) == 2 * count(starter, "look_up") + count(starter, "borrow")
    for variant in rows[len(originals) :]:
        metadata = json.loads(variant["metadata"])
        base = originals[metadata["base_task_id"]]
        assert variant["messages"][1]["content"].endswith(". " + base["messages"][1]["content"])
        assert (variant["messages"][2:], variant["expected_tool_calls"]) == (
            base["messages"][2:],
            base["expected_tool_calls"],
        )
        assert metadata["profile_hash"] == starter.json("stage_cache/reference_profile.json")["output_hash"]
    assert (manifest["generation_mode"], manifest["profile_influenced_surface"]) == (
        "template_plus_paraphrase",
        True,
    )
    assert [manifest["models"][role]["canonical_id"] for role in ALL] == [f"org/{role}" for role in ALL]
    asked = [question(request) for request in server.requests]
    assert all(each["style_hints"] == ["be brief"] for role, each in asked if role != "profile")
    schema = server.requests[0]["response_format"]["json_schema"]["schema"]
    assert schema["required"] == list(schema["properties"])  # Strict servers take no optional key.
    assert "Jane Austen" not in json.dumps(server.requests)
    assert bfcl.verify(starter.out).rows == len(rows)
    assert not any(KEY.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    for name in ("paraphrase-7b", "Org/paraphrase"):
        with pytest.raises(bfcl.Error) as caught:
            bfcl.evaluate(starter.out, model=name, base_url=server.url, out=tmp_path / "scores")
        assert caught.value.status == 4


def test_a_profile_has_influenced_nothing_if_no_variant_is_published(starter):
    with ChatServer(obliging) as server:
        settings = with_roles(starter, server.url, "profile", "paraphrase")
        starter.build(overrides=settings | {"task_generation.target_published_tasks": 5})
    assert starter.json()["stage_counts"]["paraphrase_accepted"] > 0
    assert starter.json()["profile_influenced_surface"] is False


def test_no_answered_request_is_sent_again(starter, tmp_path):
    with ChatServer(obliging) as server:
        settings = with_roles(starter, server.url, *ALL)
        starter.build(overrides=settings)
        rows, sent = starter.rows(), len(server.requests)
        again = starter.build(overrides=settings)
        assert (again.status, again.actions.executed) == ("up_to_date", 0)
        starter.build(overrides=settings, store=tmp_path / "empty")
        shutil.rmtree(starter.out)
        starter.build(overrides=settings, store=tmp_path / "empty")
        assert (starter.rows(), len(server.requests)) == (rows, sent)
        starter.edit("task_templates.yaml", "Is {book_id} on", "Is {book_id} still on")
        forecast = bfcl.dry_run(starter.config, overrides=settings, store=tmp_path / "empty")
        assert starter.build(overrides=settings).oracle_episodes == 0
    assert forecast.model_requests == len(server.requests) - sent
    assert len(server.requests) - sent == 4 * count(starter, "look_up")  # One to reword, three to judge.
    assert all("still on" in request["messages"][1]["content"] for request in server.requests[sent:])


def test_the_caches_alone_repeat_a_build_that_had_malformed_answers_and_a_refusal(starter, tmp_path):
    def erratic(request):
        turns = str(question(request)[1].get("canonical_user_turns"))
        return (
            says("Sure!")
            if "2 weeks" in turns
            else Response(400)
            if "3 weeks" in turns
            else obliging(request)
        )

    with ChatServer(erratic) as server:
        settings = with_roles(starter, server.url, "profile", "paraphrase")
        starter.build(overrides=settings)
        rows, reasons = starter.rows(), starter.json("stage_cache/paraphrase_rejections.json")["by_reason"]
        assert reasons.keys() == {"model_contract", "model_error"}
        forecast = bfcl.dry_run(starter.config, overrides=settings, store=tmp_path / "empty")
        again = starter.build(overrides=settings, store=tmp_path / "another")
    assert forecast.model_requests == again.model_requests == reasons["model_error"]
    assert starter.rows() == rows


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("base_url", f"http://me:{KEY}@127.0.0.1:9/v1"),
        ("api_key_env", KEY),
        ("inference_parameters.timeout", 0),
        ("inference_parameters.extra_body", "top_k"),
    ],
)
def test_a_role_that_could_not_be_asked_is_refused_at_load_and_not_quoted(starter, key, value):
    key = f"lineage.roles.surface_judge.model_config.{key}"
    error = starter.refusal("prepare", with_roles(starter, None, "surface_judge") | {key: value})
    assert (error.status, key in str(error), KEY in str(error)) == (2, True, False)


def test_a_killed_build_resumes_with_the_answers_that_it_had(starter):
    released = threading.Event()

    def stalling(request):
        if len(server.requests) > 4:
            released.wait(60)
        return obliging(request)

    with ChatServer(stalling) as server:
        settings = with_roles(starter, server.url, "paraphrase", ndd_batch_size=1)
        with starter.start(
            "build", *(f"{key}={json.dumps(value)}" for key, value in settings.items())
        ) as build:
            eventually(lambda: len(server.requests) == 5)
            build.send_signal(signal.SIGKILL)
        released.set()
        resumed = starter.build(overrides=settings)
    assert resumed.model_requests == count(starter, "look_up") + count(starter, "borrow") - 4


def test_the_cache_only_grows_and_damage_to_it_is_refused(starter):
    with ChatServer(obliging) as server:
        settings = with_roles(starter, server.url, "paraphrase")
        old = starter.build(overrides=settings).run_id
        cache = starter.out / "stage_cache/paraphrase_io_cache.jsonl"
        before = cache.read_bytes()
        cache.write_bytes(before + b'{"torn')
        starter.edit("task_templates.yaml", "Is {book_id} on", "Is {book_id} still on")
        starter.build(overrides=settings)
    assert cache.read_bytes().startswith(before + b'{"input_hash"')
    assert cache.stat().st_mode & 0o777 == 0o600
    bfcl.restore(old)
    assert bfcl.verify(starter.out).id == old
    cache.write_bytes(cache.read_bytes().replace(b"Hello.", b"Howdy.", 1))
    assert "paraphrase_io_cache.jsonl:1: is damaged" in str(starter.refusal(overrides=settings))
    with pytest.raises(bfcl.Error, match="does not begin with"):
        bfcl.verify(starter.out)


def test_a_dead_endpoint_fails_the_build_and_keeps_the_answers_so_far(starter, tmp_path):
    old = starter.build().run_id
    with ChatServer(
        lambda request: obliging(request) if len(server.requests) < 4 else Response(404)
    ) as server:
        settings = with_roles(starter, server.url, "paraphrase", ndd_batch_size=1)
        error = starter.refusal(overrides=settings)
        assert (error.status, "HTTP 404" in str(error), bfcl.verify(starter.out).id) == (5, True, old)
        server.script = obliging
        resumed = starter.build(overrides=settings, store=tmp_path / "empty")
    assert resumed.model_requests == count(starter, "look_up") + count(starter, "borrow") - 3


def test_a_lasting_refusal_costs_only_its_own_variants_but_refusing_all_fails_the_build(starter):
    with ChatServer(lambda _: Response(400, b"filtered")) as server:
        settings = with_roles(starter, server.url, "paraphrase")
        for _ in range(2):
            assert "filtered" in str(starter.refusal(overrides=settings))
        server.script = lambda request: Response(400) if "borrow" in str(request) else obliging(request)
        for _ in range(2):
            starter.build(overrides=settings)
            reasons = starter.json("stage_cache/paraphrase_rejections.json")["by_reason"]
            assert reasons == {"model_error": count(starter, "borrow")}
        server.script = obliging
        assert starter.build(overrides=settings).model_requests == count(starter, "borrow")


def test_new_requests_that_are_all_refused_fail_the_build_only_if_the_server_takes_no_other(starter):
    with ChatServer(obliging) as server:
        settings = with_roles(starter, server.url, "paraphrase")
        starter.build(overrides=settings)
        starter.edit("task_templates.yaml", "Is {book_id} on", "Is {book_id} still on")
        server.script = lambda _: Response(400, b"no credit")
        assert "no credit" in str(starter.refusal(overrides=settings))
        server.script = lambda request: Response(400) if "still on" in str(request) else obliging(request)
        assert starter.build(overrides=settings).model_requests == count(starter, "look_up") + 1
    reasons = starter.json("stage_cache/paraphrase_rejections.json")["by_reason"]
    assert reasons == {"model_error": 2 * count(starter, "look_up")}


def test_a_cache_from_elsewhere_wins_over_an_up_to_date_build(starter):
    with ChatServer(obliging) as server:
        settings = with_roles(starter, server.url, "paraphrase")
        starter.build(overrides=settings)
    cache = starter.out / "stage_cache/paraphrase_io_cache.jsonl"
    entries = map(json.loads, cache.read_text().replace("Hello.", "Howdy.").splitlines())
    lines = (canonical(each | {"response_hash": value_hash(each["response"])}) + "\n" for each in entries)
    cache.write_text("".join(lines))
    starter.build(overrides=settings)
    assert starter.rows()[-1]["messages"][1]["content"].startswith("Howdy.")
    assert bfcl.verify(starter.out).rows == len(starter.rows())


@pytest.mark.parametrize("quality", [True, False])
def test_poor_rewrites_are_rejected_and_the_originals_stay(starter, quality):
    def poor(request):
        asked = question(request)[1]
        first = asked["canonical_user_turns"][0]
        if asked["requested_variants"] == 1:
            return says("Sure! Here you go") if "2 weeks" in first else Response(400)
        return says({"variants": [{"user_turns": [f"{first} {known}"]} for known in (TITLES, TITLES)]})

    before = starter.rows()
    with ChatServer(poor) as server:
        result = starter.build(
            overrides=with_roles(
                starter, server.url, "paraphrase", **{"surface_quality_validation.enabled": quality}
            )
        )
    reasons = starter.json("stage_cache/paraphrase_rejections.json")["by_reason"]
    assert reasons.pop("model_contract") + reasons.pop("model_error") == count(starter, "borrow")
    assert reasons == dict.fromkeys(("expected_result_leakage", "semantic_shape"), count(starter, "look_up"))
    assert (starter.rows(), bfcl.verify(starter.out).rows) == (before, result.published_rows)


TITLES = "Persuasion, Middlemarch, Kidnapped, Frankenstein, Dubliners or Villette"
ORIGINAL = ["Send 1.50 euros and 12000 g to AC-7.", "Wait.", "The code is 4411."]


@pytest.mark.parametrize(
    ("turns", "reason"),
    [
        (["To AC-7: 12,000 g and 1.50 euros.", "Hold on.", "4411."], None),
        (["To AC-7: 12 000 g and 1.50 euros.", "Hold on.", "4411."], None),
        (ORIGINAL, "semantic_shape"),
        (ORIGINAL[:2], "semantic_shape"),
        ([ORIGINAL[0], "Wait\ufffd\x00", ORIGINAL[2]], "semantic_shape"),
        (["Send 1.50 euros and 12000 g.", *ORIGINAL[1:]], "must_preserve"),
        ([*ORIGINAL[:2], "You know the code."], "must_preserve"),
        ([ORIGINAL[0], "Wait, 4411.", ORIGINAL[2]], "must_omit"),
        ([ORIGINAL[0], "Use send_money.", ORIGINAL[2]], "must_not_mention"),
        (["Send 150 euros and 12000 g to AC-7.", *ORIGINAL[1:]], "novel_literal"),
        ([ORIGINAL[0], "Wait, plus 5kg.", ORIGINAL[2]], "novel_literal"),
        ([ORIGINAL[0], "Wait, see REF_X.", ORIGINAL[2]], "novel_literal"),
    ],
)
def test_a_rewrite_that_drops_invents_or_leaks_a_value_is_rejected(turns, reason):
    guards = Guards(
        "en", ["account", "grams"], ["account", "grams"], [("code", [2])], ["code"], ["send_money"], []
    )
    task = Task("t", 1, 0, {"account": "AC-7", "grams": 12000, "code": 4411}, [], [])
    assert (
        next((each.guard for each in rewrite_violations(guards, [], task, ORIGINAL, turns)), None) == reason
    )


@pytest.mark.parametrize(
    ("turns", "reason"),
    [
        (["Express, please.", "Or rather Standard.", "Yes, Standard."], None),
        (["Express, or rather Standard.", "Standard.", "Yes."], "must_omit"),
        (["Express, please.", "Or rather not.", "Yes, Standard."], "must_preserve"),
    ],
)
def test_a_correction_must_stay_in_its_turn(turns, reason):
    original = ["Use Express.", "No, Standard.", "Yes."]
    guards = Guards("en", ["service"], ["service"], [], [], [], [])
    task = Task("t", 1, 0, {"service": "Express"}, [Update(1, {"service": "Standard"}, {})], [])
    assert (
        next((each.guard for each in rewrite_violations(guards, [], task, original, turns)), None) == reason
    )


@pytest.mark.parametrize(
    ("original", "rewrite", "is_swapped"),
    [
        ("Send 500 g from Kiel to Ulm.", "Send 500 g from Ulm to Kiel.", True),
        ("Send 500 g from Kiel to Ulm.", "To Kiel from Ulm: 500 g.", True),
        ("Send 500 g from Kiel to Ulm.", "Ulm - Kiel, 500 g.", True),
        ("Send 500 g from Kiel to Ulm.", "To Ulm from Kiel: 500 g.", False),
        ("Send 500 g from Kiel to Ulm.", "Kiel - Ulm, 500 g.", False),
        ("请把500克从Kiel寄到Ulm。", "请把500克从Ulm寄到Kiel。", True),
        ("请把500克从Kiel寄到Ulm。", "你好。请把500克从Kiel寄到Ulm。", False),
    ],
)
def test_a_rewrite_may_reorder_values_but_not_swap_their_parts(original, rewrite, is_swapped):
    task = Task("t", 1, 0, {"origin": "Kiel", "destination": "Ulm", "grams": 500}, [], [])
    found = rewrite_violations(Guards("en", [], [], [], [], [], []), [], task, [original], [rewrite])
    assert [each.phrase for each in found] == ["values_swapped"] * is_swapped


@pytest.mark.parametrize(
    ("turns", "lost"),
    [
        (["Next Day, please: a fragile S.", "Yes."], []),
        (["Quickly, please: a fragile S.", "Yes."], ["NEXT_DAY"]),
        (["A fragile S, please.", "Yes, next day."], ["NEXT_DAY"]),
        (["It's for the next day.", "Yes."], ["S", "fragile"]),
    ],
)
def test_a_rewrite_keeps_the_constants_that_the_original_states(turns, lost):
    depot = {"from_result": {"call": "first", "path": "size"}}
    args = {
        "service": "NEXT_DAY",
        "boxes": [{"size": "S", "fragile": True}],
        "currency": "EUR",
        "depot": depot,
    }
    constants = constants_of(Plan([Batch(0, 0, False, [PlannedCall(None, "ship", args, [])])]))
    original, guards = ["Send a fragile size S next day.", "Go."], Guards("en", [], [], [], [], [], [])
    found = rewrite_violations(guards, constants, Task("t", 1, 0, {}, [], []), original, turns)
    assert [(each.guard, each.phrase) for each in found] == [("must_preserve", each) for each in lost]


@pytest.mark.parametrize("may_drop", [True, False])
def test_a_judge_advises_or_drops_and_reads_equal_surfaces_once(starter, may_drop):
    def fussy(request):
        is_food = "reading room" in request["messages"][1]["content"]
        return says(
            dict.fromkeys(CHECKS, PASS)
            | ({CHECKS[1]: {"passed": False, "reason_code": "repetition"}} if is_food else {})
        )

    starter.edit("task_templates.yaml", "some {dish} sent", "some food sent")
    with ChatServer(fussy) as server:
        more = {
            "surface_quality_validation.drop_authority": may_drop,
            "surface_generation.preserve_slot_values": False,
        }
        result = starter.build(overrides=with_roles(starter, server.url, "surface_judge", **more))
    report = starter.json("stage_cache/surface_quality_rejections.json")
    assert report["drop_reason_counts" if may_drop else "advisory_failure_counts"] == {
        "fluency_naturalness:repetition": 2
    }
    assert (result.published_rows, len(server.requests)) == (
        report["evaluated"] - 2 * may_drop,
        report["evaluated"] - 1,
    )
    sources = [
        each["source"] for each in starter.json("stage_cache/surface_judge_cache_usage.json")["requests"]
    ]
    assert sources.count("cache") == 1


def test_a_judges_error_stops_only_a_run_that_lets_it_drop_rows(starter):
    with ChatServer(lambda _: says({"verdict": "fine"})) as server:
        strict = with_roles(
            starter, server.url, "surface_judge", **{"surface_quality_validation.drop_authority": True}
        )
        assert "gave no usable answer" in str(starter.refusal(overrides=strict))
        result = starter.build(overrides=with_roles(starter, server.url, "surface_judge"))
        errors = starter.json()["stage_counts"]["surface_quality_judge_errors"]
        assert errors == result.published_rows == result.model_requests
        assert f"no usable verdict on {errors} rows" in result.notes[0]
        server.script = lambda request: says(
            f"<think>Fine.</think>\n```json\n{obliging(request)['content']}```"
        )
        assert starter.build(overrides=strict).model_requests == errors


@pytest.mark.parametrize(
    ("samples", "cause"),
    [
        (SAMPLES * 2, "line 2: the sample_id `s` is repeated"),
        (SAMPLES.replace('"content"', '"tool_calls": [], "content"'), "could hand a model the answers"),
        (SAMPLES.replace("EN", "de"), "the samples are in `de`"),
    ],
)
def test_bad_reference_samples_are_refused_before_any_request(starter, samples, cause):
    with ChatServer(obliging) as server:
        settings = with_roles(starter, server.url, *ALL)
        (starter.root / "samples.jsonl").write_text(samples)
        assert "has the hash" in str(starter.refusal(overrides=settings))
        assert cause in str(
            starter.refusal(overrides=settings | {"reference_benchmark.content_hash": content_hash(samples)})
        )
    assert server.requests == []


@pytest.mark.real
def test_a_real_small_model_is_asked_once_and_its_poor_rewrites_are_rejected(starter):
    from tests.support.llama import llama_server

    with llama_server() as url:
        settings = with_roles(
            starter, url, "paraphrase", **{"task_generation.tasks_per_category": 3, "ndd_batch_size": 1}
        )
        settings["lineage.roles.paraphrase.model_config.inference_parameters"] = {
            "temperature": 0,
            "max_tokens": 150,
        }
        assert starter.build(overrides=settings).model_requests == 3
    report = starter.json("stage_cache/paraphrase_rejections.json")
    assert report["requested_candidates"] == 4 >= report["rejected_candidates"] > 0
    assert "model_error" not in report["by_reason"]
    assert bfcl.verify(starter.out).rows == 6 + report["accepted_candidates"]
    assert starter.build(overrides=settings).status == "up_to_date"


def test_a_server_without_structured_output_can_serve_every_role(starter):
    def loose(request):
        asked = json.loads(request["messages"][1]["content"])
        role = "profile" if "samples" in asked else "surface_judge" if "rubric" in asked else "paraphrase"
        answer = json.loads(
            obliging(request | {"response_format": {"json_schema": {"name": role}}})["content"]
        )
        answer.pop("avoid", None)
        return says(f"So {{far}}, so good.</think>Here:\n```json\n{json.dumps(answer)}\n```")

    plain = {
        f"lineage.roles.{role}.model_config.inference_parameters": {"extra_body": {"response_format": None}}
        for role in ALL
    }
    with ChatServer(loose) as server:
        result = starter.build(overrides=with_roles(starter, server.url, *ALL) | plain)
    assert not any("response_format" in request for request in server.requests)
    assert result.notes == [] and starter.json()["stage_counts"]["paraphrase_rejected"] == 0


def test_an_answer_that_ran_out_of_tokens_says_so(starter):
    with ChatServer(lambda _: completion(says('<think>Say {"style_hints": ["x"]}? No,'), "length")) as server:
        assert "raise max_tokens" in str(
            starter.refusal(overrides=with_roles(starter, server.url, "profile"))
        )
