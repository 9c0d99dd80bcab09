"""What each turn policy demands of a conversation."""

from collections.abc import Iterator

from rules.generate.state_machine import Batch, Plan, TextTurn
from rules.pack.formats import Template


def unmet_demands(template: Template, plan: Plan) -> Iterator[str]:
    """Each reads on from "turn_policy X needs"."""
    policy, last = template.turn_policy, template.assistant_milestones[-1].type
    corrects = any(turn.corrects for turn in plan.user_turns)
    ending = {"clarify_only": "ask_for_slot", "irrelevant": "decline"}.get(policy)
    demands = [
        (ending is None, bool(plan.calls), "a tool_call"),
        (ending is not None, not plan.calls, "no tool_call"),
        (ending is not None, last == ending, f"{ending} as its last milestone"),
        (policy == "single_turn", len(plan.user_turns) == 1, "exactly one user turn"),
        (policy == "multi_tool", len(plan.calls) > 1, "two or more calls"),
        (
            policy == "confirmation",
            any(batch.is_confirmed for batch in plan.batches),
            "a call after an approval",
        ),
        (policy == "correction", corrects, "a simulator turn with slot_updates"),
        (policy != "correction", not corrects, "no slot_updates, which belong to `correction`"),
        (policy == "dependent_call", plan.is_dependent, "a from_result argument"),
        (policy == "dependent_call", template.call_order == "strict", "call_order: strict"),
        (
            policy != "dependent_call",
            not plan.is_dependent,
            "no from_result, which belongs to `dependent_call`",
        ),
        (policy == "negative_path", bool(template.success_assertions), "success_assertions"),
    ]
    yield from (demand for applies, is_met, demand in demands if applies and not is_met)
    if policy == "missing_slot":
        yield from _questions(template, plan)


def _questions(template: Template, plan: Plan) -> Iterator[str]:
    hidden, asked = template.hidden_slots, set()
    if not hidden:
        yield "a slot with visible_in_first_turn: false"
    for index, turn in enumerate(plan.turns):
        if isinstance(turn, TextTurn) and turn.milestone_type == "ask_for_slot":
            asked.add(turn.slot)
            if hidden and turn.slot not in hidden:
                yield "each ask_for_slot to name a hidden slot in `slot`"
            if any(isinstance(earlier, Batch) for earlier in plan.turns[:index]) or not plan.replies(index):
                yield "each ask_for_slot to be answered before the first call"
    yield from (f"an ask_for_slot for the hidden slot {slot}" for slot in hidden if slot not in asked)
