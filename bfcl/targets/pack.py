"""The prepared pack and its oracle."""

import msgspec

from bfcl.targets.context import Build, node
from rules.generate.prepare import Prepare, Prepared
from rules.generate.wording import SurfaceSettings, Voice
from rules.oracle.spec import Code, Limits, OracleSpec
from store.trust import forged


@node
def prepared(build: Build) -> Prepared:
    surface = build.settings.surface_generation
    settings = SurfaceSettings(
        surface.language,
        surface.preserve_slot_values,
        surface.prevent_tool_name_leakage,
        build.settings.is_smoke_run,
    )
    made = build.scheduler.run("prepare", Prepare(build.request.pack, settings))
    if not _is_of_pack(made.code, build):
        raise forged("prepare", "its cached result names code that is not in the pack")
    return made


def _is_of_pack(code: Code, build: Build) -> bool:
    """A remote's record may lie, and this one says what will run. Only the fixtures are ever rewritten."""
    pack = build.request.pack
    own = build.objects.get(pack.files).files
    fixtures = own.get(code.fixtures or "")
    return code == Code.of(code.files, pack.roles) and all(
        name in own and own[name] in (file, fixtures)
        for name, file in build.objects.get(code.files).files.items()
    )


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
