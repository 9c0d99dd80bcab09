"""What each turn policy demands of a conversation."""

from collections.abc import Iterator

from rules.generate.state_machine import Batch, Plan, TextTurn
from rules.pack.formats import Template

_ENDINGS = {"clarify_only": "ask_for_slot", "irrelevant": "decline"}  # Of the policies that make no call.


def unmet_demands(template: Template, plan: Plan) -> Iterator[str]:
    """Each reads on from "turn_policy X needs"."""
    policy = template.turn_policy
    corrects = any(turn.corrects for turn in plan.user_turns)
    if ending := _ENDINGS.get(policy):
        is_met = {
            "no tool_call": not plan.calls,
            f"{ending} as its last milestone": template.assistant_milestones[-1].type == ending,
        }
    else:
        is_met = {"a tool_call": bool(plan.calls)}
    match policy:
        case "single_turn":
            is_met["exactly one user turn"] = len(plan.user_turns) == 1
        case "multi_tool":
            is_met["two or more calls"] = len(plan.calls) > 1
        case "confirmation":
            is_met["a call after an approval"] = any(batch.is_confirmed for batch in plan.batches)
        case "correction":
            is_met["a simulator turn with slot_updates"] = corrects
        case "dependent_call":
            is_met["a from_result argument"] = plan.is_dependent
            is_met["call_order: strict"] = template.call_order == "strict"
        case "negative_path":
            is_met["success_assertions"] = bool(template.success_assertions)
    if policy != "correction":
        is_met["no slot_updates, which belong to `correction`"] = not corrects
    if policy != "dependent_call":
        is_met["no from_result, which belongs to `dependent_call`"] = not plan.is_dependent
    yield from (demand for demand, holds in is_met.items() if not holds)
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
