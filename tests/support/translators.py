"""A scripted translator, and a project that uses one. Its "German" is ROT13, which it can undo exactly."""

import codecs
import json
import re
from dataclasses import dataclass

import pyarrow.parquet as pq
import pytest
import yaml

import bfcl
from tests.support.players import saying
from tests.support.project import Project

PLACEHOLDER = re.compile(r"(__BFCL_PROTECTED_\d{6}__)")
PARAMS = "translation_model_config.params"


def scrambled(text):
    pieces = PLACEHOLDER.split(text)
    pieces[::2] = (codecs.encode(piece, "rot13") for piece in pieces[::2])
    return "".join(pieces)


@dataclass(frozen=True)
class Asked:
    text: str
    is_forward: bool
    attempt: int  # From 0.

    @classmethod
    def of(cls, request):
        task = json.loads(request["messages"][1]["content"])
        return cls(task["text"], task["source_language"] == "en", len(request["messages"]) // 2 - 1)


def translating(meddle=lambda asked, answer: answer):
    """A script for `ChatServer`. `meddle` returns a translation, or anything else that a script may."""

    def script(request):
        asked = Asked.of(request)
        answer = meddle(asked, scrambled(asked.text))
        return saying(json.dumps({"translation": answer})) if isinstance(answer, str) else answer

    return script


@dataclass
class Job:
    """A translation config beside a built project."""

    project: Project

    def __post_init__(self):
        self.config, self.out = self.project.root / "translate.yaml", self.project.root / "localized" / "de"
        params = {"base_url": "http://127.0.0.1:9/v1", "model": "rot13", "revision": "a" * 40}
        settings = {
            "source_run_manifest": str(self.project.out / "run_manifest.json"),
            "output_dir": "localized",
            "expt_name": "de",
            "target_language": "de",
            "translation_model_config": {"params": params},
        }
        self.config.write_text(yaml.safe_dump(settings))

    def translate(self, server, overrides=None, **options):
        overrides = {f"{PARAMS}.base_url": server.url} | (overrides or {})
        return bfcl.translate(self.config, overrides=overrides, **{"store": self.project.store} | options)

    def refusal(self, *arguments, **options):
        with pytest.raises(bfcl.Error) as caught:
            self.translate(*arguments, **options)
        return caught.value

    def rows(self, name="benchmark.de.parquet"):
        return pq.read_table(self.out / name).to_pylist()

    def manifest(self):
        return json.loads((self.out / "translation_manifest.json").read_bytes())

    def payloads(self):
        paths = [path for path in self.out.rglob("*") if path.suffix in (".parquet", ".json")]
        return {str(path.relative_to(self.out)): path.read_bytes() for path in paths}
