"""An example project on disk, driven as a user would drive it."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import bfcl
from store.local import open_store

BFCL = [sys.executable, "-m", "bfcl"]


@dataclass
class Project:
    root: Path
    store: Path

    @classmethod
    def of(cls, folder, example="starter"):
        bfcl.init(folder / "project", example=example)
        return cls(folder / "project", folder / "store")

    def copy(self, folder, *, warm=True):
        """With the store and the publication or, if not `warm`, only the config and the pack."""
        shutil.copytree(self.root, folder / "project", ignore=None if warm else shutil.ignore_patterns("out"))
        if warm:
            shutil.copytree(self.store, folder / "store", dirs_exist_ok=True)
        return Project(folder / "project", folder / "store")

    @property
    def config(self):
        return self.root / "bfcl.yaml"

    @property
    def pack(self):
        return self.root / "pack"

    @property
    def out(self):
        """The experiment directory."""
        (folder,) = (self.root / "out").iterdir()
        return folder

    def edit(self, name, old, new):
        """Replace the first occurrence in a file of the pack, or in `../bfcl.yaml`."""
        path = self.pack / name
        text = path.read_text()
        assert old in text
        path.write_text(text.replace(old, new, 1))

    def append(self, name, text):
        with (self.pack / name).open("a") as file:
            file.write("\n" + text + "\n")

    def build(self, target=None, overrides=None, **options):
        return bfcl.build(
            self.config, target, overrides=overrides, **{"store": self.store, "jobs": 1} | options
        )

    def refusal(self, *arguments, **options):
        """The error of a build that must fail."""
        with pytest.raises(bfcl.Error) as caught:
            self.build(*arguments, **options)
        return caught.value

    def start(self, *words, env=None, command=BFCL, **options):
        environment = os.environ | {"BFCL_STORE": str(self.store)} | (env or {})
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(
            [*command, *map(str, words)], cwd=self.root, env=environment, **pipes | options
        )

    def run(self, *words, **options):
        """Run the command line to its end."""
        with self.start(*words, **options) as process:
            stdout, stderr = process.communicate(timeout=300)
        return subprocess.CompletedProcess(words, process.returncode, stdout, stderr)

    def rows(self, name="benchmark.parquet"):
        return pq.read_table(self.out / name).to_pylist()

    def json(self, name="run_manifest.json"):
        return json.loads((self.out / name).read_bytes())

    def payloads(self):
        """Every file that must be the same for the same inputs."""
        varying = ("run_manifest.json", "pack_paths.json", ".bfcl.lock")
        paths = [path for path in self.out.rglob("*") if path.is_file() and path.name not in varying]
        return {str(path.relative_to(self.out)): path.read_bytes() for path in paths}

    def executed(self, *arguments, **options):
        """Build, and say which actions ran, as (stage, rule, subject)."""
        with open_store(self.store) as store:
            before = set(store.actions)
            run = store.runs.get(self.build(*arguments, **options).run_id)
            steps = [step for step in store.objects.get(run.trace) if step.record.key not in before]
        return {(step.stage, step.record.action.rule.partition(":")[2], step.subject) for step in steps}
