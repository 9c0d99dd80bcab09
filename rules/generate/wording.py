"""A template's text in the run's language, apart from all else so that editing it runs no episode."""

from msgspec import Struct

from rules.canonical import content_hash
from rules.documents.text import suggestion
from rules.generate.guards import Guards
from rules.generate.state_machine import Batch, Plan, TextTurn, Turn, UserTurn
from rules.generate.tasks import template_place
from rules.pack.formats import ByLanguage, Template
from rules.pack.loading import Pack
from store.errors import Error

DEFAULT_PROMPT = (
    "You are an assistant with tools. Call them when a request needs them, and take facts only from their"
    " results. Ask for any detail that is missing, get approval before an action that requires it, and"
    " decline what your tools cannot do."
)


class SurfaceSettings(Struct, frozen=True):
    """The config keys that shape wording."""

    language: str | None = None
    preserve_slot_values: bool = True
    prevent_tool_name_leakage: bool = True
    is_smoke_run: bool = False


class Voice(Struct, frozen=True):
    """What all the conversations of a run share."""

    language: str
    system_prompt: str

    @property
    def system_prompt_id(self) -> str:
        return content_hash(self.system_prompt)[: len("sha256:") + 16]


class Line(Struct, frozen=True, omit_defaults=True):
    """One turn, before its placeholders are filled."""

    kind: str
    text: str = ""
    entry_index: int | None = None
    slot_name: str | None = None  # What `{slot_name}` stands for.
    call_group: int | None = None


class Wording(Struct, frozen=True):
    template_id: str
    lines: list[Line]
    guards: Guards


def choose_voice(pack: Pack, settings: SurfaceSettings) -> Voice:
    language = _language(pack, settings.language)
    if pack.system_prompt is None and language != "en" and not settings.is_smoke_run:
        mend = f"Add a system_prompt in `{language}`."
        raise Error.at("manifest", "the built-in system prompt is English", mend)
    if unknown := set(pack.manifest.surface_guards.tool_names_exempt) - pack.tools.keys():
        cause = f"there is no tool `{min(unknown)}` to exempt"
        raise Error.at("manifest surface_guards", cause, suggestion(min(unknown), pack.tools))
    return Voice(language, pack.system_prompt or DEFAULT_PROMPT)


def _language(pack: Pack, configured: str | None) -> str:
    offered = sorted({language for template in pack.templates for language in template.opening})
    if named := configured or pack.manifest.default_language:
        if named not in offered:
            where = "surface_generation.language" if configured else "manifest default_language"
            raise Error.at(where, f"no template opens in `{named}`", suggestion(named, offered))
        return named
    if listed := [language for language in pack.manifest.languages if language in offered]:
        return listed[0]
    if len(offered) == 1:
        return offered[0]
    raise Error.at("manifest", "no language is chosen", f"Set default_language. {suggestion('', offered)}")


def word_template(
    pack: Pack, template: Template, plan: Plan, language: str, settings: SurfaceSettings
) -> Wording:
    lines = [_line(pack, template, turn, language) for turn in plan.turns]
    return Wording(template.template_id, lines, _guards(pack, template, plan, language, settings))


def _line(pack: Pack, template: Template, turn: Turn, language: str) -> Line:
    def text(texts: ByLanguage | None, what: str, where: str = template_place(template.template_id)) -> str:
        if not texts or language not in texts:
            raise Error.at(where, f"{what} has no text in `{language}`", f"Add `{language}: ...` to it.")
        return texts[language]

    if isinstance(turn, Batch):
        return Line("calls", call_group=turn.call_group)
    if isinstance(turn, UserTurn):
        if turn.entry_index is None:
            return Line("user", text(template.opening, "user_turn_templates"))
        texts = template.user_simulator_turns[turn.entry_index].content_template
        return Line("user", text(texts, f"user_simulator_turns[{turn.entry_index}]"), turn.entry_index)
    kind = turn.milestone_type
    own = template.assistant_milestones[turn.milestone_index].content_template
    if own or kind in template.assistant_turn_templates:
        said = text(own or template.assistant_turn_templates[kind], f"the {kind} wording")
    else:
        key = "assistant_turn_templates"
        said = text(pack.manifest.assistant_turn_templates.get(kind), f"{key}.{kind}", f"manifest {key}")
    label = template.slots[turn.slot].label if turn.slot in template.slots else None
    return Line("assistant_text", said, slot_name=label.get(language) if label else turn.slot)


def _guards(pack: Pack, template: Template, plan: Plan, language: str, settings: SurfaceSettings) -> Guards:
    rules, slots, hidden = template.paraphrase, set(template.slots), set(template.hidden_slots)
    visible = slots - hidden if settings.preserve_slot_values else set()
    guards_tools = settings.prevent_tool_name_leakage or "tool_names" in rules.must_not_mention
    tools = pack.tools.keys() - pack.manifest.surface_guards.tool_names_exempt
    return Guards(
        language,
        stated_first=sorted(visible),
        preserved=sorted(visible | slots.intersection(rules.must_preserve)),
        answers=sorted(_answers(plan, hidden).items()) if settings.preserve_slot_values else [],
        omitted=sorted(hidden | slots.intersection(rules.must_omit)),
        tools=sorted(tools) if guards_tools else [],
        phrases=[phrase for phrase in rules.must_not_mention if phrase != "tool_names"],
    )


def _answers(plan: Plan, hidden: set[str]) -> dict[str, list[int]]:
    """By slot, the user turns that reply to a question for it. A user may be asked twice."""
    answers: dict[str, list[int]] = {}
    for index, turn in enumerate(plan.turns):
        if isinstance(turn, TextTurn) and turn.milestone_type == "ask_for_slot" and turn.slot in hidden:
            for reply in plan.replies(index):
                answers.setdefault(turn.slot, []).append(plan.user_turns.index(reply))
    return answers
