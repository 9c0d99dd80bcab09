import json

import pytest

from tests.support.tiny import replays, results, tiny


def holding_out(project, policy):
    project.append("manifest.yaml", "held_out: held_out.yaml")
    (project.pack / "held_out.yaml").write_text("version: 1\n" + policy)
    return project


def test_nothing_reserved_is_published(built_parcels):
    reserved = built_parcels.json("stage_cache/held_out_normalized.json")
    text = json.dumps(built_parcels.rows("benchmark_raw.parquet"))
    assert [
        name
        for name in (*reserved["templates"], *(each for ids in reserved["fixtures"].values() for each in ids))
        if name in text
    ] == []
    bindings, scan = (
        built_parcels.json(f"stage_cache/held_out_{name}.json") for name in ("bindings", "scan")
    )
    assert bindings["blocked_templates"] == ["track_depot_hours"]
    assert '["accounts","AC-2767"]' in bindings["blocked_fixture_refs"]
    assert (scan["action"], scan["counts"]["rows_scanned"], scan["counts"]["rows_published"]) == (
        "publish",
        150,
        150,
    )


@pytest.mark.parametrize(("in_state", "seen"), [("true", ["T1", "T2"]), ("false", ["T1"])])
def test_reserved_rows_can_be_hidden_from_the_backend_and_its_files(tmp_path, in_state, seen):
    body = """
    on_disk = json.load(open(os.path.dirname(__file__) + "/fixtures.json"))
    return {"seen": [[row["thing_id"] for row in rows["things"]] for rows in (state, on_disk)]}
    """
    project = holding_out(
        tiny(tmp_path, body=body),
        f"fixtures: {{things: [T2]}}\npolicy: {{fixtures_in_backend_state: {in_state}}}",
    )
    project.build()
    assert results(project)["odd"] == [{"seen": [seen, seen]}]
    assert project.json("stage_cache/held_out_scan.json")["counts"]["reserved_ids_in_results"] == 2 * (
        len(seen) - 1
    )


def test_a_reserved_id_that_enters_through_a_literal_is_not_published(tmp_path):
    project = holding_out(tiny(tmp_path, words=["calm", "T2"]), "fixtures: {things: [T2]}")
    result = project.build()
    assert (result.published_rows, result.funnel.drops) == (1, {"reserved_id_in_arguments": 1})
    listed = project.json("stage_cache/held_out_scan.json")["reserved_arguments"]
    assert listed == [{"task_id": replays(project)["T2"]["task_id"], "matched_ids": ["T2"]}]


def test_a_category_that_the_policy_leaves_short_stops_the_build(starter):
    error = holding_out(starter, "templates: [borrow]").refusal()
    assert "held_out.yaml: leaves the category loans 2 tasks" in str(error)


def test_mistakes_in_the_policy_are_named(starter):
    policy = "templates: [borow]\nfixtures: {books: [BK-101, BK-101, BK-901], shelves: [S1]}"
    causes = [problem.cause for problem in holding_out(starter, policy).refusal().problems]
    assert causes == [
        "`borow` is no template",
        "`BK-101` is listed twice",
        "`BK-901` is no row of books",
        "`BK-901` is also in absent_ids",
        "there is no collection `shelves`",
    ]


def test_the_policys_files_go_with_it(parcels):
    parcels.edit("manifest.yaml", "held_out: held_out.yaml", "")
    parcels.build(overrides={"task_generation.tasks_per_category": 4})
    assert not list(parcels.out.rglob("held_out*"))
    assert {row["held_out_hit"] for row in parcels.rows()} == {None}
