"""`export_validation_report.json`, and the section of the manifest that restates it."""

from collections.abc import Mapping

import msgspec

from rules.canonical import Json
from rules.publish.exports.folders import FOLDER, REPORT, Written
from rules.publish.exports.projection import Projection
from rules.publish.exports.read_back import Finding
from rules.publish.exports.rows import VERSION
from store.objects import File


def report(projection: Projection, exports: Mapping[str, tuple[Written, Finding]]) -> Json:
    formats = {
        name: {
            "schema_version": VERSION,
            "format": name,
            "format_schema_version": VERSION,
            "path": f"{FOLDER}/{name}",
            "rows": written.rows,
            "content_hash": finding.content_hash,
            "equivalent": not (finding.failures or finding.damage),
            "failures": msgspec.to_builtins(finding.failures),
        }
        | ({"left_out": written.left_out} if written.left_out else {})
        | ({"damage": dict(finding.damage)} if finding.damage else {})
        for name, (written, finding) in exports.items()
    }
    return {
        "schema_version": VERSION,
        "benchmark_rows": projection.census.counts["rows"],
        "benchmark_content_hash": projection.benchmark_hash,
        "status": "passed" if all(each["equivalent"] for each in formats.values()) else "failed",
        "formats": formats,
    }


def manifest_section(summary: Json, file: File) -> Json:
    """`file` holds the summary."""
    return summary | {
        "evaluated": True,
        "validation_report": {"path": REPORT, "content_hash": file.content_hash},
        "formats": {
            name: {"enabled": True, "schema_version": VERSION} | restated(entry)
            for name, entry in summary["formats"].items()
        },
    }


def restated(entry: Json) -> Json:
    """What the report and the manifest both say of an export."""
    return {key: entry[key] for key in ("path", "rows", "content_hash", "equivalent")}
