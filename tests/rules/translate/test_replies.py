import json
import unicodedata
from types import SimpleNamespace

import pytest

import bfcl
from rules.models.dialects import Reply
from rules.translate.config import load_translation_config
from rules.translate.translator import Translator
from tests.support.chat_server import ChatServer, completion
from tests.support.players import saying
from tests.support.tiny import tiny
from tests.support.translators import PARAMS, PLACEHOLDER, Asked, Job, scrambled, translating

FIRST = "__BFCL_PROTECTED_000000__"
VALIDATION = "localization.validation"


def is_request(asked):
    return asked.is_forward and FIRST in asked.text and len(asked.text) > len(FIRST)


def attempts_at_each(server):
    asked = [each for each in map(Asked.of, server.requests) if is_request(each)]
    return {sum(other.text == each.text for other in asked) for each in asked}


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda text: text.replace(FIRST, "es"), f"loses the placeholder {FIRST}"),
        (lambda text: f"{text} {FIRST}", "once too often"),
        (lambda text: f"{text} __bfcl_protected_0__", "altered"),
        (lambda text: text.replace(FIRST, f"{FIRST}0"), "joins a digit"),
        (lambda text: f"{text}\0", "control"),
        (lambda text: " ", "is blank"),
        (lambda text: saying(f"Sure! {text}"), "is not {"),
        (lambda text: completion(saying(json.dumps({"translation": text})), "length"), "is cut off"),
        (lambda text: text + " la" * 2000, "far longer"),
        (lambda text: f"{text} As an AI", "forbidden pattern"),
    ],
)
def test_an_unsound_translation_is_retried_and_then_refused(job, spoil, cause):
    guards = {"localization.response_guards.english_patterns": [r"as an ai\b", "protected"]}
    with ChatServer(translating(lambda asked, text: spoil(text) if is_request(asked) else text)) as server:
        error = job.refusal(server, guards | {f"{VALIDATION}.accept_low_quality": True})
    assert attempts_at_each(server) == {3}
    assert all(cause in each.cause and each.code == "bfcl_translation_invalid" for each in error.problems)
    assert not job.payloads()


def test_a_second_attempt_is_told_the_fault_and_is_used(job):
    def forgetful(asked, text):
        return text.replace(FIRST, "es") if is_request(asked) and asked.attempt == 0 else text

    with ChatServer(translating(forgetful)) as server:
        job.translate(server)
    assert attempts_at_each(server) == {2}
    assert any(
        f"loses the placeholder {FIRST}" in each["messages"][-1]["content"] for each in server.requests
    )
    assert bfcl.verify(job.out).rows == len(job.project.rows())


def test_a_backtranslation_that_loses_a_placeholder_is_refused(job):
    with ChatServer(translating(lambda asked, text: text if asked.is_forward else "Nothing.")) as server:
        assert "its backtranslation loses the placeholder" in str(job.refusal(server))


def test_reordered_placeholders_pass_and_keep_their_values(parcels):
    def reversing(_, text):
        pieces = PLACEHOLDER.split(text)
        pieces[1::2] = pieces[1::2][::-1]
        return "".join(pieces)

    job = Job(parcels)
    with ChatServer(translating(reversing)) as server:
        job.translate(server)
    row = next(each for each in job.rows() if each["template_id"] == "track_three")
    first, second, third = (json.loads(call["arguments"][0][1]) for call in row["expected_tool_calls"])
    assert row["messages"][1]["content"].endswith(f": {third}, {second} {scrambled('and')} {first}.")
    assert bfcl.verify(job.out).rows == 150


def test_a_translation_that_spells_out_a_gold_value_is_refused(job):
    value = next(
        json.loads(value)
        for row in job.project.rows()
        for call in row["expected_tool_calls"]
        for _, value in call["arguments"]
        if "-" in value
    )
    with ChatServer(
        translating(lambda asked, text: f"{text} {value}" if asked.is_forward else text)
    ) as server:
        assert "spells out a protected value" in str(job.refusal(server))


def test_a_slot_that_is_only_part_of_a_gold_argument_is_protected_and_so_are_other_tools(tmp_path, server):
    project = tiny(tmp_path, words=("calm sea", "odd"))
    project.edit("task_templates.yaml", "tool: act}", 'tool: act, args: {word: "about {word}"}}')
    project.edit("tools.json", '"properties": {', '"properties": {"dry_run": {"type": "boolean"}, ')
    project.append("manifest.yaml", "system_prompt: Never set dry_run.")
    project.build()
    (job := Job(project)).translate(server)
    said = {message["content"] for row in job.rows() for message in row["messages"][:2]}
    assert said == {"Arire frg dry_run.", "Cyrnfr qb calm sea.", "Cyrnfr qb odd."}


def test_a_changed_number_is_refused_unless_the_config_allows_it(job):
    job.project.edit("task_templates.yaml", "on the shelf?", "on the shelf by 2027-03-01?")
    job.project.build()
    with ChatServer(translating(lambda _, text: text.replace("03-01", "01-03"))) as server:
        error = job.refusal(server, {f"{VALIDATION}.accept_low_quality": True})
        assert "loses the number 2027-03-01" in str(error) and "preserve_numbers" in str(error)
        assert job.translate(server, {f"{VALIDATION}.preserve_numbers": False}).status == "translated"


def test_an_echo_is_found_in_a_language_without_spaces(job):
    settings = load_translation_config(job.config, {}).settings

    def echo(_origin, _direction, messages):
        return Reply({}, json.dumps({"translation": json.loads(messages[1]["content"])["text"]}), [])

    translator = Translator(settings, "zh", echo)
    assert [translator.translate(text, ()).is_echo for text in ("请问我的包裹在哪里", "好的")] == [
        True,
        False,
    ]


def test_a_poor_text_blocks_the_release_until_the_config_accepts_it(job):
    def lossy(asked, text):
        return text if asked.is_forward or FIRST in text else "zzz"

    with ChatServer(translating(lossy)) as server:
        assert "then 'zzz': chrf 0.0 against a threshold of 30" in str(job.refusal(server))
        assert not job.payloads()
        result = job.translate(server, {f"{VALIDATION}.accept_low_quality": True})
    failed = [
        row for row in job.rows("stage_cache/quality_metrics.parquet") if not row["is_quality_metric_passed"]
    ]
    assert (result.model_requests, result.low_quality_texts) == (
        0,
        len({row["source_text"] for row in failed}),
    )
    assert failed and bfcl.verify(job.out).rows == len(job.project.rows())


def test_an_echo_is_asked_for_again_and_is_no_translation(job):
    with ChatServer(translating(lambda asked, _: asked.text)) as server:
        assert "came back untranslated" in str(job.refusal(server))
        accepting = {f"{VALIDATION}.accept_low_quality": True}
        assert "only 0.0% of the fields changed" in str(job.refusal(server, accepting))
    with ChatServer(translating(lambda asked, _: asked.text.replace("?", " ?"))) as server:
        assert "came back untranslated" in str(job.refusal(server, other := {f"{PARAMS}.revision": "b" * 40}))
        assert job.translate(server, other | accepting).untranslated_texts > 0
    assert max(Asked.of(each).attempt for each in server.requests) == 2


def test_the_script_of_the_language_is_required_unless_the_config_says_null(job, server):
    assert "required_script: is cyrillic" in str(job.refusal(server, {"target_language": "ru"}))
    assert job.translate(server, {"target_language": "ru", f"{VALIDATION}.required_script": None}).rows


def test_replies_are_unwrapped_and_tidied(job):
    def untidy(asked, text):
        text += unicodedata.normalize("NFD", " \r\nü \n") * asked.is_forward
        return saying(f"<think>{{hm}}</think>```json\n{json.dumps({'translation': text})}\n```")

    with ChatServer(translating(untidy)) as server:
        job.translate(server)
    assert all(row["messages"][1]["content"][-3:] in (".\nü", "?\nü") for row in job.rows())


@pytest.mark.real
def test_poor_replies_of_a_real_llama_cpp_server_are_refused_cleanly(tmp_path):
    from tests.support.llama import llama_server

    (project := tiny(tmp_path)).build()
    job = Job(project)
    overrides = {f"{PARAMS}.inference_parameters": {"max_tokens": 48, "max_parallel_requests": 1}}
    overrides[f"{VALIDATION}.max_attempts"] = 2
    with llama_server() as url:
        error = job.refusal(server := SimpleNamespace(url=url), overrides)
    assert error.status == 1 and all(each.where.startswith("tasks/") for each in error.problems)
    assert not job.payloads()
    records = map(json.loads, (job.out / "stage_cache/translation_io_cache.jsonl").read_bytes().splitlines())
    choices = [
        json.loads(each["payload"]["body"])["choices"][0] for each in records if "body" in each["payload"]
    ]
    finished = [each["message"]["content"] for each in choices if each["finish_reason"] == "stop"]
    assert finished and all(json.loads(each).keys() == {"translation"} for each in finished)
    assert job.refusal(server, overrides).problems == error.problems  # From the record: the server is gone.
