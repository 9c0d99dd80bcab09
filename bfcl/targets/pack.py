"""The prepared pack and its oracle."""

import msgspec

from bfcl.targets.context import Build, node
from rules.generate.prepare import Prepare, Prepared
from rules.generate.wording import SurfaceSettings, Voice
from rules.oracle.spec import Limits, OracleSpec


@node
def prepared(build: Build) -> Prepared:
    surface = build.settings.surface_generation
    settings = SurfaceSettings(
        surface.language,
        surface.preserve_slot_values,
        surface.prevent_tool_name_leakage,
        build.settings.is_smoke_run,
    )
    return build.scheduler.run("prepare", Prepare(build.request.pack, settings))


def voice(build: Build) -> Voice:
    """Of a pack that passed the gate."""
    chosen = prepared(build).voice
    assert chosen
    return chosen


@node
def oracle(build: Build) -> OracleSpec:
    runtime = build.settings.oracle_runtime
    return OracleSpec(
        prepared(build).code, runtime.clock, msgspec.convert(runtime, Limits, from_attributes=True)
    )
