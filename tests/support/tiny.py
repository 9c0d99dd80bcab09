"""A one-tool pack whose backend a test can make misbehave on chosen tasks."""

import json
import textwrap

from rules.canonical import canonical, sha256
from tests.support.project import Project

BACKEND = """\
import json, os, random, sys, time
{top}
state = {{}}
def list_tools():
    return ["act"]
def reset(*, ctx, fixtures=None):
    state.clear()
    state.update(fixtures)
def get_state():
    return state
def call_tool(name, arguments, *, ctx):
    word = arguments["word"]
    if word == "no":
        return {{"error": {{"code": "refused"}}}}
{body}
    return {{"word": word}}
"""
TEMPLATES = """\
- template_id: {name}
  category: acts
  turn_policy: single_turn
  required_tools: [act]
  success_assertions: [assert_acted]
  slots:
    word: {{source: "literal:{words}", visible_in_first_turn: true}}
  user_turn_templates: {{en: "Please do {{word}}."}}
  assistant_turn_templates: {{final_answer: {{en: Done.}}}}
  assistant_milestones: [{{type: tool_call, tool: act}}, {{type: final_answer}}]
"""
TOOL = {
    "name": "act",
    "parameters": {"type": "object", "properties": {"word": {"type": "string"}}, "required": ["word"]},
}


def tiny(folder, *, top="", body="", words=("calm", "odd"), files=None):
    """One task a word. The gate sees only the first word, so `body` may break the others."""
    project = Project(folder / "project", folder / "store")
    contents = {
        "../bfcl.yaml": "oracle_pack: {manifest_path: pack/manifest.yaml}\n"
        "task_generation: {tasks_per_category: 50}\n",
        "manifest.yaml": "pack_id: tiny\nversion: 1\n",
        "tools.json": json.dumps([{"type": "function", "function": TOOL}]),
        "fixtures.json": '{"things": [{"thing_id": "T1"}, {"thing_id": "T2"}]}',
        "backend.py": BACKEND.format(
            top=textwrap.dedent(top), body=textwrap.indent(textwrap.dedent(body), "    ")
        ),
        "assertions.py": "def assert_acted(*, trace, **_):\n    assert trace, 'nothing was done'\n",
        "validation_cases.yaml": "- {id: good, tool: act, arguments: {word: calm}}\n"
        "- {id: bad, tool: act, arguments: {word: 'no'}}\n",
        "task_templates.yaml": template("act", words),
    }
    project.pack.mkdir(parents=True)
    for name, text in (contents | (files or {})).items():
        (project.pack / name).write_text(textwrap.dedent(text))
    return project


def template(name, words):
    """With the first word where a budget of one picks it."""
    words = list(words)
    material = {
        "seed": {"template_id": name, "seed": 0, "position": 0},
        "kind": "candidates",
        "combination": 0,
    }
    index = int(sha256(canonical(material))[:16], 16) % len(words)
    words[0], words[index] = words[index], words[0]
    return TEMPLATES.format(name=name, words=words)


def replays(project):
    """The replay table, by word."""
    tasks = project.rows("stage_cache/task_instances.parquet")
    outcomes = project.rows("stage_cache/replay_validated_tasks.parquet")
    return {json.loads(task["slots"])["word"]: outcome for task, outcome in zip(tasks, outcomes, strict=True)}


def results(project):
    return {word: json.loads(row["tool_results"]) for word, row in replays(project).items() if row["valid"]}
