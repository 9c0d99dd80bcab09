"""The files of a pack, as their authors write them."""

from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta, Struct, field

from rules.canonical import Json
from rules.documents.typed import Count, Text

TurnPolicy = Literal[
    "single_turn",
    "missing_slot",
    "confirmation",
    "correction",
    "multi_tool",
    "dependent_call",
    "negative_path",
    "clarify_only",
    "irrelevant",
]
CallOrder = Literal["strict", "any", "prefix"]
ByLanguage = Annotated[dict[str, str], Meta(description='text by language, such as {en: "Hello"}')]
Source = Annotated[str, Meta(description='text such as "fixture:books.title" or "literal:[a, b]"')]

_FILE_ROLES = ("tools", "templates", "validation_cases", "assertions", "fixtures", "backend", "endpoint")


class Paths(Struct, frozen=True):
    tools: Text | None = None
    templates: Text | None = None
    validation_cases: Text | None = None
    assertions: Text | None = None
    fixtures: Text | None = None
    backend: Text | None = None
    endpoint: Text | None = None

    mistaken_keys: ClassVar = {f"{role}_path": role for role in _FILE_ROLES}


class Confirmation(Struct, frozen=True, forbid_unknown_fields=True):
    parameter: Text = "confirm"
    status_field: Text = "status"
    pending_status: Text = "awaiting_confirmation"


class SurfaceGuards(Struct, frozen=True):
    tool_names_exempt: list[Text] = []


class Manifest(Struct, frozen=True):
    pack_id: Text
    version: Text
    description: Any = None
    clock: Any = None
    paths: Paths = field(default_factory=Paths)
    default_language: Text | None = None
    languages: list[Text] = []
    system_prompt: str | None = None
    system_prompt_path: Text | None = None
    assistant_turn_templates: dict[str, ByLanguage] = {}
    primary_keys: dict[str, Text] = {}
    absent_ids: dict[str, list[Any] | str] = {}
    confirmation: Confirmation = field(default_factory=Confirmation)
    surface_guards: SurfaceGuards = field(default_factory=SurfaceGuards)
    held_out: Text | None = None

    mistaken_keys: ClassVar = {"held_out_path": "held_out"}

    def absent(self, collection: str) -> list[Any]:
        ids = self.absent_ids.get(collection) or []
        return ids if isinstance(ids, list) else [ids]


class Function(Struct, frozen=True):
    name: Text
    parameters: Json
    description: str | None = None
    strict: bool | None = None


class Tool(Struct, frozen=True):
    """An entry of tools.json. It is published as written, so only editors see it through this type."""

    function: Function
    type: Literal["function"] = "function"
    mutates: bool = field(default=False, name="x-mutates")
    requires_confirmation: bool = field(default=False, name="x-requires-confirmation")


class Slot(Struct, frozen=True):
    visible_in_first_turn: bool
    source: Source | None = None
    filter: str | None = None
    row: Text | None = None  # Another slot, whose fixture row this one shares.
    label: ByLanguage | None = None


class SlotUpdate(Struct, frozen=True):
    source: Source | None = None
    filter: str | None = None
    bind_as: Text | None = None


class Milestone(Struct, frozen=True):
    type: Text
    id: Text | None = None
    tool: Text | None = None
    args: Json = {}
    call_group: int | str | None = None
    content_template: ByLanguage | None = None
    slot: Text | None = None

    mistaken_keys: ClassVar = {"arguments": "args"}


class SimulatorTurn(Struct, frozen=True):
    after: Text | None = None
    content_template: ByLanguage = {}
    slot_updates: dict[str, SlotUpdate] = {}


class Paraphrase(Struct, frozen=True):
    allowed: bool = False
    max_variants: Annotated[int, Meta(ge=0)] | None = None
    must_preserve: list[str] = []
    must_omit: list[str] = []
    must_not_mention: list[str] = []


class Template(Struct, frozen=True):
    template_id: Text
    turn_policy: TurnPolicy
    assistant_milestones: Annotated[list[Milestone], Meta(min_length=1)]
    intent: str | None = None
    category: str | None = None
    difficulty: str | None = None
    mutates: bool = False
    required_tools: list[Text] = []
    tools_present: list[Text] | None = None
    call_order: CallOrder = "strict"
    call_order_prefix: Count | None = None
    success_assertions: list[Text] = []
    edge_signatures: list[Text] = []
    slots: dict[str, Slot] = {}
    user_turn_templates: ByLanguage | None = None
    first_turn_templates: ByLanguage | None = None
    user_simulator_turns: list[SimulatorTurn] = []
    assistant_turn_templates: dict[str, ByLanguage] = {}
    paraphrase: Paraphrase = field(default_factory=Paraphrase)

    @property
    def opening(self) -> ByLanguage:
        return self.user_turn_templates or self.first_turn_templates or {}

    @property
    def texts(self) -> list[str]:
        """Its own wording, in every language."""
        turns = [each.content_template for each in self.assistant_milestones]
        turns += [each.content_template for each in self.user_simulator_turns]
        turns += [self.opening, *self.assistant_turn_templates.values()]
        return [text for turn in turns for text in (turn or {}).values()]

    @property
    def draws(self) -> list[tuple[str, Slot | SlotUpdate]]:
        """Its slots, then their corrections, each with the slot's name."""
        updates = [each for turn in self.user_simulator_turns for each in turn.slot_updates.items()]
        return [*self.slots.items(), *updates]

    @property
    def hidden_slots(self) -> list[str]:
        return [name for name, slot in self.slots.items() if not slot.visible_in_first_turn]

    @property
    def budget_group(self) -> str:
        return self.category or self.template_id


class Case(Struct, frozen=True):
    """A validation case: one call, and what must come of it."""

    id: Text
    tool: str = ""
    arguments: Json = {}
    reset_before: bool = True
    expect: Json = {}
    coverage: str | None = None

    mistaken_keys: ClassVar = {"args": "arguments"}


class HeldOutPolicy(Struct, frozen=True, forbid_unknown_fields=True):
    fixtures_in_backend_state: bool = True
    seed: int = 0


class HeldOutFile(Struct, frozen=True, forbid_unknown_fields=True):
    version: Text
    fixtures: dict[str, list[Text]] = {}
    templates: list[Text] = []
    policy: HeldOutPolicy = field(default_factory=HeldOutPolicy)
