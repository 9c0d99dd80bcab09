"""The files of a translation."""

import re
from pathlib import Path

from rules.publish.names import stage_file
from store.local import Store
from store.views import View

TRANSLATION_MANIFEST = "translation_manifest.json"
JOURNAL = stage_file("translation_io_cache.jsonl")
FORWARD, BACKWARD, QUALITY = "translation_units", "backtranslation_units", "quality_metrics"
EVIDENCE = {stem: stage_file(f"{stem}.parquet") for stem in (FORWARD, BACKWARD, QUALITY)}

CONTRACT = "bfcl-translation/1.0"
INVALID = "bfcl_translation_invalid"  # The code of a refusal.


def table_name(language: str) -> str:
    return f"benchmark.{language.lower()}.parquet"


def is_table(name: str) -> bool:
    return re.fullmatch(r"benchmark\.[a-z0-9-]+\.parquet", name) is not None


def is_released(name: str) -> bool:
    """Whether a file is one that a translation writes anew. The journal only grows."""
    return name == TRANSLATION_MANIFEST or name in EVIDENCE.values() or is_table(name)


def translation_view(store: Store, directory: Path) -> View:
    return View(store, directory, seal=TRANSLATION_MANIFEST, owns=is_released)
