"""`bfcl build --preview`."""

from bfcl.api.authoring import Draft, examine
from bfcl.api.workspace import DEFAULT_CONFIG, Overrides, StrPath, Workspace, open_engine
from bfcl.targets import preview as target
from bfcl.targets.preview import Preview as Preview
from rules.config.loading import load_config


def preview(
    config: StrPath = DEFAULT_CONFIG,
    *,
    overrides: Overrides | None = None,
    jobs: int | None = None,
    store: StrPath | None = None,
) -> Preview:
    """One conversation of each template, and what keeps the pack from Gold. It asks no model.

    Files that cannot be read at all raise `Error`. To preview on every save, loop over `watch`.
    """

    def look(draft: Draft) -> Preview:
        shown = target.preview(draft.build)
        return Preview(shown.conversations, draft.placed(shown.problems))

    with open_engine(store, jobs=jobs) as engine:
        return examine(Workspace.open(load_config(config, overrides), engine), look)
