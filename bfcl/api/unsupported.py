"""What a config may ask for that this version cannot do. It is refused, never ignored."""

from rules.config.loading import Config
from rules.pack.snapshot import Layout
from store.errors import refuse


def refuse_unsupported(config: Config, layout: Layout) -> None:
    settings = config.settings
    asked = {
        "lineage.roles": any(role and role.enabled for role in settings.lineage.roles.values()),
        "reference_benchmark": settings.reference_benchmark is not None,
    }
    cause, mend = "asks for something that this version cannot do", "Turn it off."
    refuse(config.problem(key, cause, mend) for key, is_asked in asked.items() if is_asked)
