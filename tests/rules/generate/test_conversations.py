"""Plans, wording, guards and gold calls, as plain functions."""

import pytest

from rules.documents.nodes import parse_yaml
from rules.documents.typed import read
from rules.generate.expected_trace import check_markers, derive
from rules.generate.guards import Guards, Violation
from rules.generate.mentions import names, states
from rules.generate.policies import unmet_demands
from rules.generate.prepare import traits_of
from rules.generate.schema_validation import TraceChecker
from rules.generate.state_machine import UserTurn, plan_conversation
from rules.generate.tasks import Origin, Task, Update, identify
from rules.pack.formats import Template
from store.errors import Error

SCHEMA = {"properties": {"day": {"type": "string"}, "confirm": {}}, "required": ["day"]}
TOOLS = {
    "look": {"function": {"name": "look", "parameters": {}}},
    "book": {"function": {"name": "book", "parameters": SCHEMA}, "x-requires-confirmation": True},
}
LOOK, BOOK = "{type: tool_call, tool: look}", "{type: tool_call, tool: book, args: {confirm: true}}"
CORRECTS = "slot_updates: {day: {source: 'literal:Tue'}}"


def template(milestones, replies="", policy="confirmation", more=""):
    text = f"""
    template_id: t
    turn_policy: {policy}
    tools_present: [look, book]
    slots: {{day: {{source: "literal:Mon", visible_in_first_turn: true}}}}
    assistant_milestones: [{milestones}]
    user_simulator_turns: [{replies}]
    {more}
    """
    return read(parse_yaml(text.encode(), "t"), Template)


def plan(*arguments, **options):
    return plan_conversation(template(*arguments, **options), TOOLS)


def task(*updates, **slots):
    return Task("id", 1, 0, slots or {"day": "Mon"}, list(updates), [])


def test_a_tasks_id_and_seed_are_those_of_the_format():
    assert identify(Origin("p", "1.0", "t"), 7, {"a": 3, "b": "x"}, [], []) == (
        "p__t__412d9b84a4bab0fc",
        14045362259617473405,
    )


@pytest.mark.parametrize(
    ("milestones", "replies", "confirmed"),
    [
        (f"{{type: ask_confirm}}, {BOOK}, {BOOK}", "{after: ask_confirm}", [True, False]),
        (f"{{type: ask_confirm}}, {{type: final_answer}}, {BOOK}", "{after: ask_confirm}", [True]),
        (f"{{type: ask_confirm}}, {BOOK}", f"{{after: ask_confirm, {CORRECTS}}}", [False]),
        (
            f"{{type: ask_confirm}}, {BOOK}",
            f"{{after: ask_confirm}}, {{after: ask_confirm, {CORRECTS}}}",
            [False],
        ),
        (
            f"{{type: ask_confirm}}, {{type: ask_for_slot}}, {BOOK}",
            "{after: ask_confirm}, {after: ask_for_slot}",
            [False],
        ),
    ],
    ids=["used up", "outlasts text", "a correction is none", "a correction cancels", "a question cancels"],
)
def test_an_approval_covers_the_next_batch_only(milestones, replies, confirmed):
    assert [batch.is_confirmed for batch in plan(milestones, replies).batches] == confirmed


def test_replies_that_name_a_milestone_come_before_those_that_name_its_type():
    turns = plan("{type: ask_confirm, id: q}, " + BOOK, "{after: ask_confirm}, {after: q}").user_turns
    assert turns == [UserTurn(), UserTurn(1), UserTurn(0)]


def test_adjacent_calls_of_a_group_are_one_turn_and_a_gap_is_refused():
    grouped = "{type: tool_call, tool: look, call_group: 7}"
    batches = plan(f"{grouped}, {grouped}, {LOOK}, {LOOK}").batches
    assert [(batch.call_group, len(batch.calls)) for batch in batches] == [(0, 2), (1, 1), (2, 1)]
    with pytest.raises(Error, match="call_group 7 is used again"):
        plan(f"{grouped}, {LOOK}, {grouped}")


@pytest.mark.parametrize(
    ("policy", "milestones", "demand"),
    [
        ("single_turn", "{type: final_answer}", "a tool_call"),
        ("multi_tool", LOOK, "two or more calls"),
        ("missing_slot", LOOK, "a slot with visible_in_first_turn: false"),
        ("confirmation", LOOK, "a call after an approval"),
        ("correction", LOOK, "a simulator turn with slot_updates"),
        ("dependent_call", LOOK, "a from_result argument"),
        ("negative_path", LOOK, "success_assertions"),
        ("clarify_only", "{type: decline}", "ask_for_slot as its last milestone"),
        ("irrelevant", LOOK + ", {type: decline}", "no tool_call"),
    ],
)
def test_each_policy_has_its_demand(policy, milestones, demand):
    parsed = template(milestones, policy=policy)
    assert list(unmet_demands(parsed, plan_conversation(parsed, TOOLS))) == [demand]


def test_arguments_keep_their_order_and_types_and_required_ones_are_filled():
    call = "{type: tool_call, tool: book, args: {z: '{n}', a: ['{n} of {{n}}', {k: '{n}'}]}}"
    (made,) = derive("t", plan(call), task(day="Mon", n=1.0)).calls
    assert list(made.arguments.items()) == [("z", 1.0), ("a", ["1.0 of {1.0}", {"k": 1.0}]), ("day", "Mon")]


def test_a_call_may_not_read_a_slot_that_is_corrected_later():
    corrected = task(Update(0, {"day": "Tue"}, {}))
    after = plan("{type: ask_confirm}, " + BOOK, f"{{after: ask_confirm, {CORRECTS}}}")
    assert derive("t", after, corrected).calls[0].arguments["day"] == "Tue"
    with pytest.raises(Error, match="before the user corrects it"):
        derive("t", plan(BOOK + ", {type: ask_confirm}", f"{{after: ask_confirm, {CORRECTS}}}"), corrected)


@pytest.mark.parametrize("marker", ["{call: b, path: x}", "{call: a}", "{call: a, path: '{day}'}", "a"])
def test_a_marker_names_an_earlier_call_and_a_plain_path(marker):
    calls = "{type: tool_call, tool: look, id: a}, "
    calls += f"{{type: tool_call, tool: look, id: b, args: {{x: {{from_result: {marker}}}}}}}"
    with pytest.raises(Error, match="from_result"):
        check_markers("t", plan(calls))


@pytest.mark.parametrize(
    ("milestones", "more", "reasons"),
    [
        (BOOK, "", ["confirmed_mutation_without_user_confirmation"]),
        ("{type: tool_call, tool: fly}", "", ["unknown_tool"]),
        (LOOK, "required_tools: [look, book]", ["call_order_mismatch", "required_tool_not_called"]),
        (f"{LOOK}, {{type: tool_call, tool: book}}", "required_tools: [book, look]\n    call_order: any", []),
        (
            LOOK,
            "required_tools: [look, book]\n    call_order: prefix\n    call_order_prefix: 1",
            ["call_order_remainder_mismatch", "required_tool_not_called"],
        ),
    ],
)
def test_gold_calls_are_held_to_the_templates_claims(milestones, more, reasons):
    parsed = template(milestones, more=more)
    planned = plan_conversation(parsed, TOOLS)
    traits = traits_of(Origin("p", "1", "t"), parsed, planned)
    failures = TraceChecker(TOOLS, "confirm").failures(traits, task(), derive("t", planned, task()))
    assert [failure["reason"] for failure in failures] == reasons


@pytest.mark.parametrize(
    ("text", "value", "language", "expected"),
    [
        ("Send 500.000 dong", 500000, "vi", True),
        ("Send 1\u00a0250 g", 1250, "en", True),
        ("It weighs 4kg.", 4, "en", True),
        ("It costs 400", 4, "en", False),
        ("It costs 4.5", 4, "en", False),
        ("It costs 4.5", 5, "en", False),
        ("It costs 4.5.", 4.5, "en", True),
        ("Pay $50.00 now", 50, "en", True),
        ("Pay $50.00 now", 0, "en", False),
        ("Pay $50.05 now", 50, "en", False),
        ("Send 500.000 dong", 500, "vi", False),
        ("Es kostet 4,5", 4, "de", False),
        ("Rooms 4,5", 4, "en", True),
        ("On 4.5.2027", 4, "de", True),
        ("A SMALL one", "S", "en", False),
        ("size S_2", "S", "en", False),
        ("请查询订单AB-1的状态", "AB-1", "zh", True),
        ("我要去北京旅游", "北京", "zh", True),
        ("サイズはMです", "M", "ja", True),
        ("ขนาดMครับ", "M", "th", True),
        ("размерM", "M", "ru", True),
        ("anything", "", "en", False),
    ],
)
def test_a_text_states_a_value_as_a_reader_sees_it(text, value, language, expected):
    assert states(text, value, language) is expected


def test_a_tool_is_named_only_as_a_whole_word():
    assert names("请调用get_book吧", "get_book")
    assert not names("forget_books", "get_book")


def test_violations_come_in_the_formats_order():
    guards = Guards("en", ["day"], ["day"], [("pin", [1])], ["pin"], ["look"], ["Urgent"])
    corrected = task(Update(0, {"day": "Tue"}, {}), day="Mon", pin=77)
    assert guards.violations(corrected, ["Mon, please", "77, and make it Tue"]) == []
    assert guards.violations(corrected, ["LOOK at 77", "it is urgent"]) == [
        Violation("must_preserve", "day"),
        Violation("must_preserve", "day"),
        Violation("must_preserve", "pin"),
        Violation("must_omit", "pin"),
        Violation("must_not_mention", tool="look"),
        Violation("must_not_mention", phrase="Urgent"),
    ]
