import pytest

from rules.config.loading import load_config
from rules.documents.typed import parse_assignment
from store.errors import Error

MINIMAL = "oracle_pack: {manifest_path: pack/manifest.yaml}\n"
MODEL = "{enabled: true, model_config: {alias: a, provider: p, model: m, canonical_id: %s}}"


@pytest.fixture
def load(tmp_path):
    def load(text, *assignments):
        (tmp_path / "bfcl.yaml").write_text(MINIMAL + text)
        return load_config(tmp_path / "bfcl.yaml", dict(map(parse_assignment, assignments)))

    return load


def test_only_the_manifest_is_needed_and_paths_start_at_the_config(load, tmp_path):
    config = load("")
    assert config.manifest_path == tmp_path / "pack/manifest.yaml"
    assert config.experiment_dir == tmp_path / "out/benchmark"
    assert config.allowed_roots == [tmp_path / "pack", tmp_path]


def test_a_tilde_is_the_home_directory(load, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert load("output_dir: ~/runs").experiment_dir == tmp_path / "home/runs/benchmark"


def test_an_override_may_not_nest_without_end(load):
    with pytest.raises(Error, match="nested more than"):
        load("", "a." * 2000 + "a=1")


@pytest.mark.parametrize("clusters", ["", "n_clusters: 4,"])
def test_deduplication_takes_a_number_of_clusters_and_needs_none(load, clusters):
    block = f"{{enabled: true, model_identifier: m, {clusters} eps: 0.1, remove_duplicates: true}}"
    text = f"surface_quality_validation: {{enabled: true}}\nsemantic_deduplication_config: {block}"
    assert load(text).settings.balances


def test_a_manifest_is_not_taken_for_a_config(built_starter):
    with pytest.raises(Error, match="is a pack's manifest"):
        load_config(built_starter.pack / "manifest.yaml")


def test_overrides_are_yaml_and_may_open_a_block(load):
    settings = load(
        "random_seed: 1", "random_seed=-4", "surface_generation.language=no", "expt_name=2027"
    ).settings
    assert (settings.seed, settings.surface_generation.language, settings.expt_name) == (-4, "no", "2027")


def test_all_mistakes_come_in_one_pass_with_their_lines(load):
    with pytest.raises(Error) as caught:
        load(
            "random_sed: 1\ntask_generation:\n  tasks_per_category: 0\noracle_runtime: {clock: noon}",
            "exports.bfcl_json=2",
        )
    found = {problem.where.rpartition(":")[2]: problem.mend for problem in caught.value.problems}
    assert found == {
        "2": "Did you mean `random_seed`?",
        "4": "Make it a whole number at least 1.",
        "5": "Write, say, 2027-03-01T09:00:00+01:00.",
        "override": "Make it true or false.",
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("expt_name: a/b", "expt_name cannot be"),
        ("semantic_deduplication_config: {base_url: 'http://me:pw@h/v1?key=k'}", r"`http://\.+@h/v1\?\.+`"),
        ("random_seed: true", "random_seed cannot be"),
        ("random_seed: '5'", "random_seed cannot be"),
        ("random_seed: 1\nrandom_seed: 2", "is repeated"),
        ("output_dir: pack/out", "inside the pack"),
        ("config_status: resolved\nexpt_name: REPLACE_ME_NAME", "REPLACE_ME_"),
        ('output_dir: "a\\0"', "no usable path"),
        pytest.param("output_dir: " + "a" * 300, "no usable path", id="long name"),
        ("input_dir: in", "plays no part"),
        ("eval: {}\neval_config_path: e.yaml", "beside eval_config_path"),
        ("task_generation: {tasks_per_category: 5, candidate_tasks_per_category: 4}", "is below"),
        ("task_generation: {turn_mix: {single_turn: 0.5, multi_turn: 0.4}}", "sums to 0.9"),
        ("task_generation: {policy_mix: {single: 1}}", "policy_mix cannot be `single`"),
        ("lineage: {judge_advisory: true}", "while the judge is off"),
        ("surface_generation: {model_paraphrase_enabled: true, paraphrases_per_template: 1}", "differs from"),
        (
            "lineage: {roles: {profile: {model_config: {headers: [{X-API-Key: k}]}}}}",
            "would put a secret in a file",
        ),
        (
            f"lineage: {{roles: {{paraphrase: {MODEL % 'm'}, surface_judge: {MODEL % 'M'}}}}}",
            "is also that of",
        ),
    ],
)
def test_a_bad_config_is_refused(load, text, cause):
    with pytest.raises(Error, match=cause) as caught:
        load(text)
    assert caught.value.status == 2


def test_evaluation_keys_and_the_configs_place_are_outside_its_hashes(load, tmp_path):
    plain = load(f"output_dir: {tmp_path}/runs").recipe()
    assert load(f"output_dir: {tmp_path}/runs\neval: {{mode: [trace]}}").recipe() == plain
    assert plain.written["output_dir"] == "<output>"
    assert load(f"output_dir: {tmp_path}/runs\nrandom_seed: 1").recipe().resolved_hash != plain.resolved_hash
