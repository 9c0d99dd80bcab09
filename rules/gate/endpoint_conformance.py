"""A remote oracle is the pinned one, and its attestation, if one is declared, is the pinned document."""

from contextlib import closing

from rules.canonical import value_hash
from rules.gate.report import Failure, failure
from rules.oracle.interface import Fault
from rules.oracle.spec import OracleSpec
from store.rule import Rule, Work


class CheckAttestation(Rule[list[Failure]], frozen=True):
    oracle: OracleSpec

    def run(self, work: Work) -> list[Failure]:
        from rules.oracle.remote import open_wire

        seconds = self.oracle.limits.tool_timeout_s
        with closing(open_wire(self.oracle.code, work.objects)) as wire:
            if (pinned := wire.endpoint.attestation) is None:
                return []
            try:
                found = value_hash(wire.ask("GET", "conformance", None, seconds, "GET /v1/conformance"))
            except Fault as fault:
                found = f"unknown ({fault.detail})"
        if found == pinned.expected_digest.lower():
            return []
        work.mishaps.append("the attestation")  # The server may be mended with no change to the pack.
        cause = f"the conformance document's digest is {found}"
        mend = "Review the document, and pin it again."
        facts = {"expected": pinned.expected_digest, "got": found}
        return [failure("attestation_digest_mismatch", "endpoint", cause, mend, **facts)]
