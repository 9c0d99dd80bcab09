"""What `translation_manifest.json` says of the source, the model, the checks and the fields."""

import msgspec

from rules.canonical import Json, value_hash
from rules.publish.contract import column
from rules.publish.rows import COLUMNS
from rules.translate.config import TranslationConfig
from rules.translate.fields import CHANGED_COLUMNS, FIELDS_CONTRACT, TOOL_DESCRIPTIONS
from rules.translate.names import (
    CONTRACT,
)
from rules.translate.outcomes import changed_fraction
from rules.translate.settings import Settings
from rules.translate.source import Source, Texts
from rules.translate.tokens import TOKENS_CONTRACT
from rules.translate.translator import Translated


def lineage(config: TranslationConfig, source: Source) -> Json:
    model, task_ids = config.settings.model, column(source.table, "task_id")
    tasks = {"task_ids_hash": value_hash(task_ids)}
    return tasks | {
        "schema_version": "1.0",
        "translation_contract": CONTRACT,
        "source_run_id": source.manifest["run_id"],
        "source_run_manifest_content_hash": source.manifest_hash,
        "source_benchmark_content_hash": source.table_hash,
        "source_oracle_pack": {
            key: source.manifest["pack"][key] for key in ("pack_id", "version", "content_hash")
        },
        "source_language": source.language,
        "language": config.settings.target_language,
        "model": model.identity
        | {"config_hash": value_hash([model.identity, model.inference_parameters.fields])},
        "contamination": tasks
        | {
            "role": "translator",
            "scope": "all_translated_rows",
            "task_count": len(task_ids),
            "model_canonical_id": model.identity["canonical_id"],
        },
    }


def findings(settings: Settings, texts: Texts, outcomes: dict[str, Translated]) -> Json:
    localization, validation = settings.localization, settings.localization.validation
    return {
        "protected_tokens": {
            "contract": TOKENS_CONTRACT,
            "occurrences": texts.occurrences,
            "fields_with_tokens": texts.fields_with_tokens,
        },
        "quality": {
            "backtranslation": True,
            "metrics": msgspec.to_builtins(settings.backtranslation_quality_metrics),
            "row_filtering": False,
            "distinct_texts": len(outcomes),
            "low_quality_texts": sum(not all(each.passes) for each in outcomes.values()),
            "untranslated_texts": sum(each.is_echo for each in outcomes.values()),
        },
        "localization_validation": {
            "contract": "bfcl-localization-validation/1.0",
            "model_role": "translator",
            "deterministic_fixes": msgspec.to_builtins(localization.deterministic_fixes),
            "minimum_changed_fraction": validation.minimum_changed_fraction,
            "changed_fraction": changed_fraction(texts, outcomes),
            "forbidden_patterns": localization.response_guards.patterns,
            "required_script": validation.required_script,
            "preserve_numbers": validation.preserve_numbers,
            "executable_replay": "inherited_from_source",
        },
    }


def field_policy(settings: Settings) -> Json:
    preserved = [name for name in COLUMNS if name not in CHANGED_COLUMNS]
    localized = ["messages[].content", "intent", "metadata.language"]
    if settings.translate_tool_descriptions:
        localized.append(TOOL_DESCRIPTIONS)
    else:
        preserved.append("tools")
    return {
        "flattening_contract": FIELDS_CONTRACT,
        "preserved_fields": preserved,
        "localized_fields": localized,
    }
