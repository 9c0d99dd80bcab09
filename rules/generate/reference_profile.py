"""The `reference_profile` stage: style hints drawn from a reference benchmark."""

from rules.canonical import Json, json_file, value_hash
from rules.tables import write_rows
from store.objects import File
from store.rule import Rule, Work

SAMPLE_COLUMNS = {
    "sample_id": "string",
    "language": "string",
    "messages": "string",
    "tags": ["string"],
    "source_hash": "string",
}


class NoProfile(Rule[dict[str, File]], frozen=True):
    """The stage's files when the role is off."""

    libraries = ("pyarrow",)

    def run(self, work: Work) -> dict[str, File]:
        profile: Json = {
            "profile_version": "1.0",
            "enabled": False,
            "status": "disabled",
            "languages": [],
            "sample_count": 0,
            "style_hints": [],
            "avoid": [],
            "reference_content_hash": None,
            "profile_model_canonical": None,
            "prompt_hash": None,
        }
        return {
            "reference_samples.parquet": write_rows(work.objects, SAMPLE_COLUMNS, []),
            "reference_profile.json": work.objects.put_file(
                json_file(profile | {"output_hash": value_hash(profile)})
            ),
        }
