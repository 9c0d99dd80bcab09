"""Pack files as people save them, and the mistakes that they make in them."""

import hashlib
import json

import pytest
import yaml

TEMPLATES = "task_templates.yaml"


def test_a_pack_saved_on_windows_gives_the_same_rows(starter):
    before = starter.rows()
    prompt = before[0]["messages"][0]["content"]
    manifest = yaml.safe_load((starter.pack / "manifest.yaml").read_text())
    (starter.pack / "prompt.txt").write_text(manifest.pop("system_prompt") + "\n")
    (starter.pack / "manifest.yaml").write_text(yaml.dump(manifest | {"system_prompt_path": "prompt.txt"}))
    starter.append(
        "assertions.py",
        "import json, pathlib\njson.loads(pathlib.Path(__file__).with_name('fixtures.json').read_text())",
    )
    for path in [*starter.pack.iterdir(), starter.config]:
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    starter.build()
    assert starter.rows() == before
    assert starter.rows()[0]["messages"][0]["content"] == prompt


def test_litter_is_left_out_of_the_fingerprint(starter):
    starter.build()
    (starter.pack / "__pycache__").mkdir()
    (starter.pack / "__pycache__/backend.cpython-311.pyc").write_bytes(b"x")
    for name in (".DS_Store", "._tools.json", ".backend.py.swp", "backend.py~", "tools.json:Zone.Identifier"):
        (starter.pack / name).write_bytes(b"x")
    (starter.pack / ".#backend.py").symlink_to("me@host.1234")  # How Emacs marks an unsaved file.
    assert starter.build().status == "up_to_date"


def test_a_file_name_may_hold_any_kind_of_space(starter):
    (starter.pack / "Screenshot at 9.41\u202fAM.png").touch()
    assert starter.build("prepare").status == "built"


def test_naming_the_packs_folder_for_its_manifest_is_explained(starter):
    assert "is a folder" in str(starter.refusal(overrides={"oracle_pack.manifest_path": "pack"}))


def test_the_fingerprint_is_that_of_the_format(built_starter):
    hasher = hashlib.sha256(b"bfcl-pack-fingerprint-v2\0")
    for path in sorted(built_starter.pack.iterdir()):
        name = f"tree/{path.name}".encode()
        hasher.update(len(name).to_bytes(8, "big") + name + hashlib.sha256(path.read_bytes()).digest())
    assert built_starter.json()["pack"]["content_hash"] == f"sha256:{hasher.hexdigest()}"


def test_every_files_mistakes_come_in_one_pass_with_their_lines(starter):
    starter.edit("manifest.yaml", "absent_ids:", "absent_id:")
    starter.edit("tools.json", '"required": ["book_id"],', '"required": ["book_id"],,')
    starter.edit("task_templates.yaml", "difficulty: easy", "dificulty: easy")
    starter.edit("task_templates.yaml", "turn_policy: multi_tool", "turn_policy: multitool")
    starter.edit("validation_cases.yaml", "  tool: get_book\n", "  tool: get_book\n  tool: lend_book\n")
    problems = starter.refusal().problems
    found = [(problem.where.rpartition("/")[2].partition(":")[0], problem.mend) for problem in problems]
    assert [name for name, _ in found] == [
        "manifest.yaml",
        "tools.json",
        *["task_templates.yaml"] * 2,
        "validation_cases.yaml",
    ]
    assert [found[n][1] for n in (0, 2, 3)] == [
        f"Did you mean `{word}`?" for word in ("absent_ids", "difficulty", "multi_tool")
    ]
    assert all(problem.where.rpartition(":")[2].isdigit() for problem in problems)


@pytest.mark.parametrize(
    ("name", "old", "new", "meant"),
    [
        ("task_templates.yaml", "args: {confirm", "arguments: {confirm", "args"),
        ("validation_cases.yaml", "arguments:", "args:", "arguments"),
        ("manifest.yaml", "absent_ids:", "held_out_path: held_out.yaml\nabsent_ids:", "held_out"),
        ("manifest.yaml", "absent_ids:", "paths: {tools_path: api.json}\nabsent_ids:", "tools"),
    ],
)
def test_another_word_for_a_key_is_not_ignored(starter, name, old, new, meant):
    starter.edit(name, old, new)
    assert [each.mend for each in starter.refusal().problems] == [f"Did you mean `{meant}`?"]


@pytest.mark.parametrize(
    ("name", "old", "new", "told"),
    [
        (TEMPLATES, '\n    en: "Is {book_id} on', ' "Is {book_id} on', "Make it text by language"),
        (TEMPLATES, '"literal:[pizza, soup]"', "[pizza, soup]", '"literal:[a, b]"'),
        (TEMPLATES, "on_shelf == true", "onshelf == true", "Did you mean `on_shelf`?"),
        ("fixtures.json", '"members": [', '"members": {}, "cards": [', "Make it a list of rows."),
        ("backend.py", '{"code": code}', "code", "An `error` that is text"),
    ],
)
def test_a_first_packs_mistake_is_explained(starter, name, old, new, told):
    starter.edit(name, old, new)
    assert told in str(starter.refusal())


def test_a_slot_that_no_placeholder_can_name_is_refused(starter):
    starter.edit(TEMPLATES, "dish:", "plat_préféré:")
    starter.edit(TEMPLATES, "{dish}", "{plat_préféré}")
    assert "no placeholder can name" in str(starter.refusal())


def test_what_has_no_effect_changes_no_row(starter):
    rows = starter.rows()
    starter.append("manifest.yaml", "description_path: README.md\nsystem_prompt_de: Hallo")
    starter.edit("validation_cases.yaml", "  tool: get_book\n", "  tool: get_book\n  coverage_path: a/b\n")
    starter.edit(TEMPLATES, "difficulty: easy", "difficulty: easy #1 priority")
    starter.edit(TEMPLATES, "book_id: {source", 'book_id: &book {filter: "title != 0", source')
    starter.edit(TEMPLATES, '{source: "absent:books",', '{<<: *book, source: "absent:books",')
    assert starter.build().status == "built"
    assert starter.rows() == rows


def test_keys_of_the_authors_own_are_kept(starter):
    starter.edit("task_templates.yaml", "  difficulty: easy\n", "  difficulty: easy\n  ticket: LIB-7\n")
    starter.build()
    assert (
        yaml.safe_load((starter.out / "stage_cache/task_templates_normalized.yaml").read_text())[0]["ticket"]
        == "LIB-7"
    )


def test_norwegian_and_a_two_digit_version_are_the_text_as_typed(starter):
    for name in ("manifest.yaml", "task_templates.yaml"):
        path = starter.pack / name
        path.write_text(
            path.read_text().replace("{en:", "{no:").replace(" en:", " no:").replace('"1.0"', "1.10")
        )
    starter.edit("../bfcl.yaml", '"2027-01-04T10:00:00+00:00"', "2027-01-04T10:00:00+00:00")
    starter.append("../bfcl.yaml", "surface_generation: {language: no}")
    starter.build()
    row = starter.rows()[0]
    assert (row["pack_version"], json.loads(row["metadata"])["language"]) == ("1.10", "no")
    assert starter.json("stage_cache/pack_manifest.json")["version"] == "1.10"


def test_a_missing_description_is_left_out(starter):
    starter.edit("tools.json", '"description": "Lend a book to a member.",', "")
    starter.build()
    assert [list(tool["function"]) for tool in json.loads(starter.rows()[0]["tools"])][1] == [
        "name",
        "parameters",
    ]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda pack: (pack / "link").symlink_to("backend.py"), "link: is a link"),
        (lambda pack: (pack / "tools.json").unlink(), "tools.json: the pack's tools file is missing"),
        (lambda pack: (pack / TEMPLATES).write_text("# To do\n"), "has no template"),
        (lambda pack: (pack / "caf\udce9").mkdir(), "has a name that is not text"),
        (lambda pack: (pack / "endpoint_config.yaml").touch(), "both a backend and an endpoint"),
        (
            lambda pack: (pack / "fixtures.json").write_text('{"a": NaN}'),
            "fixtures.json: holds a value that is not JSON",
        ),
        (
            lambda pack: (pack / "fixtures.json").write_bytes(b'{\n"a": "\xe9"}'),
            "fixtures.json:2: is not UTF-8",
        ),
    ],
)
def test_a_broken_layout_is_refused(starter, spoil, cause):
    spoil(starter.pack)
    assert cause in str(starter.refusal())


def test_a_file_outside_the_allowed_roots_is_refused_until_its_folder_is_listed(starter, tmp_path):
    moved = (starter.pack / "fixtures.json").rename(tmp_path / "rows.json")
    assert "outside the allowed roots" in str(starter.refusal(overrides={"oracle_pack.fixtures_path": moved}))
    starter.build(overrides={"oracle_pack.fixtures_path": moved, "oracle_runtime.allowed_roots": [tmp_path]})
    assert "declared/fixtures" in starter.json()["pack"]["files"]
