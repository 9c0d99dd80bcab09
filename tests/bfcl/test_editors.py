"""JSON Schemas for editors, and completion for shells."""

import json
import os
import re
import shutil
import subprocess
import sys
from fnmatch import fnmatch
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator

import bfcl
from bfcl.api.schema import KINDS


def faults(kind, text):
    return [
        each.message for each in Draft202012Validator(bfcl.schema(kind)).iter_errors(yaml.safe_load(text))
    ]


@pytest.mark.parametrize("example", ["starter", "parcels"])
def test_every_data_file_of_a_new_project_is_wired_to_a_schema_that_accepts_it(tmp_path, example):
    bfcl.init(tmp_path, example=example)
    settings = json.loads((tmp_path / ".vscode/settings.json").read_text())
    wiring = settings["yaml.schemas"] | {
        each["url"]: each["fileMatch"][0] for each in settings["json.schemas"]
    }
    for path in [tmp_path / "bfcl.yaml", *tmp_path.glob("pack/*.yaml"), *tmp_path.glob("pack/*.json")]:
        (url,) = [url for url, pattern in wiring.items() if fnmatch(path.name, pattern)]
        Draft202012Validator(json.loads((tmp_path / url).read_text())).validate(
            yaml.safe_load(path.read_text())
        )
    assert not list(tmp_path.glob("pack/**/*schema*"))


@pytest.mark.parametrize("kind", KINDS)
def test_each_schema_is_one_that_an_editor_can_read(kind):
    Draft202012Validator.check_schema(bfcl.schema(kind))
    assert not re.search(r"\\Z|\(\?[a-z]", json.dumps(bfcl.schema(kind)))


def test_a_schema_flags_what_the_build_refuses_and_allows_what_it_allows():
    config = "oracle_pack: {manifest_path: m.yaml}\n"
    assert faults("config", config + "schema_version: 1.1\nexports:\nexpt_name: 2027") == []
    assert faults("manifest", "pack_id: p\nversion: 1.0") == []
    assert faults("config", config + "random_sede: 1")
    assert faults("config", config + "task_generation: {sampling: random}")
    assert faults(
        "templates", "- {template_id: t, turn_policy: chat, assistant_milestones: [{type: decline}]}"
    )


@pytest.mark.parametrize(("kind", "page"), [("eval", "evaluation.md"), ("translate", "translation.md")])
def test_the_manuals_eval_and_translate_configs_fit_their_schemas(kind, page):
    blocks = re.findall(
        r"```yaml\n(.*?)```", (Path(bfcl.__file__).parents[1] / "docs" / page).read_text(), re.S
    )
    config = next(block for block in blocks if "source_run_manifest" in block)
    assert faults(kind, config) == []
    assert faults(kind, config.replace("source_run_manifest", "source"))


def test_the_eval_schema_takes_an_envelope():
    assert faults("eval", "eval_config_path: e.yaml\nschema_version: 1.0\nlauncher:") == []
    assert faults("eval", "eval_config_path: e.yaml\noutput_format: xml")


def test_writing_the_schemas_again_keeps_the_users_editor_settings(starter):
    (starter.root / ".vscode/settings.json").write_text("// mine")
    (starter.root / ".schemas/config.schema.json").unlink()
    assert starter.run("schema", "--write", ".").returncode == 0
    assert starter.run("schema", "--write", "pack").returncode == 2
    assert (starter.root / ".vscode/settings.json").read_text() == "// mine"
    assert (starter.root / ".schemas/config.schema.json").read_text() == starter.run(
        "schema", "config"
    ).stdout


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("li", ["lint"]),
        ("init --example p", ["parcels"]),
        ("build --prev", ["--preview"]),
        ("build expe", ["expected_trace"]),
        ("build --skip-until ren", ["render"]),
        ("build prepare task_", ["task_generation."]),
        (
            "build lineage.roles.paraphrase.en",
            [f"lineage.roles.paraphrase.enabled={each}" for each in ("true", "false")],
        ),
        ("build task_generation.sampling=st", ["stable"]),
        ("lint task_generation.tasks", ["task_generation.tasks_per_category="]),
    ],
)
def test_bash_completes_commands_options_targets_and_keys(typed, offered):
    script = f"""
        eval "$(bfcl completion bash)"
        COMP_LINE="bfcl {typed}" COMP_POINT={len(f"bfcl {typed}")}
        _bfcl_keys bfcl
        echo "${{COMPREPLY[@]}}"
    """
    assert printed("bash", script).split() == offered


@pytest.mark.skipif(not shutil.which("zsh"), reason="needs zsh")
@pytest.mark.parametrize(
    ("typed", "added"), [("task_", "-S  -- task_generation."), ("expe", "-- expected_trace")]
)
def test_zsh_puts_no_space_after_a_key_that_goes_on(typed, added):
    script = f"""
        compdef _describe() {{ : }}
        compadd() {{ echo "$@" }}
        eval "$(bfcl completion zsh)"
        words=(bfcl build {typed}) CURRENT=3
        _bfcl
    """
    assert printed("zsh", script).strip() == added


def printed(shell, script):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = [shell, "-c", script]
    return subprocess.run(command, env=os.environ | {"PATH": path}, capture_output=True, text=True).stdout
