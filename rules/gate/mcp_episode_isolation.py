"""At a remote oracle, a call in one live session leaves another unchanged."""

from collections.abc import Iterator
from functools import partial

from rules.gate.cases import Probes, case_failure, raised
from rules.gate.report import Failure
from rules.oracle.interface import Fault, Reset, Session, StateDigest
from rules.pack.formats import Case


def check(probes: Probes) -> Iterator[Failure]:
    if not probes.observations:
        return
    seen = max(probes.observations, key=lambda seen: seen.changed_state)  # Such a case shows the most.
    outcome = probes.oracle.play("isolation", partial(_is_undisturbed, probes, seen.chain))
    if isinstance(outcome, Fault):
        yield raised(seen.case, outcome)
    elif not outcome:
        cause, mend = "it changed the state of another session", "Give each session a state of its own."
        yield case_failure("episode_state_leaked", seen.case, cause, mend)


def _is_undisturbed(probes: Probes, chain: list[Case], bystander: Session) -> bool:
    before = bystander.run([Reset("isolation:bystander", probes.seed), StateDigest()])[-1:]

    def act(actor: Session) -> list[bytes]:
        actor.run(probes.episode("isolation:actor", chain)[:-1])  # All but its end.
        return bystander.run([StateDigest()])

    if isinstance(after := probes.oracle.play("isolation", act), Fault):
        raise after
    return after == before
