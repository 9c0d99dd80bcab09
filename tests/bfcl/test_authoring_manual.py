"""The tutorial works as written, and the references list what the code has."""

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

import msgspec
import pytest
import yaml

from rules.config.blocks import Settings
from rules.gate.report import CHECK_IDS
from rules.lint.findings import Code
from rules.pack import formats

DOCS = Path(__file__).parents[2] / "docs"
FENCE = re.compile(r"^```(\w+) ?(\S*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def run(script, folder):
    """The commands' exit status and output, and the folder in which they leave the shell."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = ["bash", "-ec", f"trap 'pwd >&2' EXIT; {{ {script} }} 2>&1"]
    done = subprocess.run(
        command, cwd=folder, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    return done.returncode, done.stdout, Path(done.stderr.strip())


def edit(path, language, block):
    text = path.read_text()
    if language != "diff":
        path.write_text(f"{text}\n{block}")
        return
    old, new = ("".join(line[1:] for line in block.splitlines(True) if line[0] == sign) for sign in "-+")
    assert old in text
    path.write_text(text.replace(old, new))


def test_the_tutorial_works_as_written(tmp_path):
    blocks = FENCE.findall((DOCS / "tutorial.md").read_text())
    folder = tmp_path
    for (language, name, block), following in zip(blocks, [*blocks[1:], ("", "", "")], strict=True):
        if name:
            edit(folder / name, language, block)
        elif language == "sh":
            status, output, folder = run(block, folder)
            shown = following[2] if following[0] == "text" else ""
            assert status == (2 if "error:" in shown else 1 if "Findings:" in shown else 0), output
            assert re.search(
                ".*".join(re.escape(part.strip()) for part in shown.split("...")), output, re.DOTALL
            ), output
    assert (folder / "out/library/benchmark.parquet").exists()


def settings(kind=Settings, block="Top level"):
    for field in msgspec.structs.fields(kind):
        blocks = [each for each in (field.type, *get_args(field.type)) if hasattr(each, "__struct_fields__")]
        if blocks:
            yield from settings(blocks[0], field.name)
        elif field.default_factory is not msgspec.NODEFAULT:
            yield (block, field.name), field.default_factory()
        else:
            yield (block, field.name), None if field.required else field.default


def test_the_config_page_has_every_key_with_its_default():
    documented = {}
    for section in (DOCS / "config.md").read_text().split("\n## ")[1:]:
        for keys, default in re.findall(r"^\| (`.*?) \| `?(.*?)`? \|", section, re.MULTILINE):
            documented |= {(section.partition("\n")[0], key): default for key in re.findall(r"`(\w+)`", keys)}
    actual = dict(settings())
    assert documented.keys() == actual.keys()
    for key, default in actual.items():
        written = documented[key]
        assert default == (
            None if written == "–" else written if isinstance(default, str) else yaml.safe_load(written)
        ), key


@pytest.mark.parametrize(
    "kind", ["Manifest", "Template", "Slot", "SlotUpdate", "Milestone", "SimulatorTurn", "Case"]
)
def test_the_pack_page_has_every_key(kind):
    words = set(re.findall(r"\w+", " ".join(re.findall(r"`[^`\n]+`", (DOCS / "packs.md").read_text()))))
    without_effect = {"clock", "first_turn_templates"}
    assert set(getattr(formats, kind).__struct_fields__) - without_effect <= words


def test_the_pack_page_has_every_policy_check_and_finding():
    rows = set(re.findall(r"^\| `(\w+)` \|", (DOCS / "packs.md").read_text(), re.MULTILINE))
    assert {*get_args(formats.TurnPolicy), *CHECK_IDS, *get_args(Code)} <= rows
