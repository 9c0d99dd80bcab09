"""A tool that hangs is stopped on this machine."""

import time
from contextlib import closing

from rules.gate.report import Failure, failure
from rules.oracle.forking import ForkServer
from rules.oracle.interface import Call, Fault
from rules.oracle.spec import Code, Limits, OracleSpec
from store.rule import Rule, Work

_HANGING_BACKEND = b"import time\ndef call_tool(name, arguments, *, ctx):\n    time.sleep(60)\n"
_LIMIT_S = 0.5


class HangOnPurpose(Rule[list[Failure]], frozen=True):
    import_timeout_s: float

    def run(self, work: Work) -> list[Failure]:
        files = work.objects.put_tree({"hang.py": work.objects.put_file(_HANGING_BACKEND)})
        limits = Limits(tool_timeout_s=_LIMIT_S, import_timeout_s=self.import_timeout_s)
        deadline = time.monotonic() + self.import_timeout_s + 2
        with closing(
            ForkServer(OracleSpec(Code(files, "hang.py"), "2025-01-01T00:00Z", limits), work.objects)
        ) as server:
            try:
                with server.session() as session:
                    session.run([Call("hang", {})])
            except Fault as fault:
                if fault.kind == "timeout" and time.monotonic() < deadline:
                    return []
        cause = "a tool that hangs was not stopped in time"
        work.mishaps.append(cause)
        return [failure("timeout_not_enforced", "this machine", cause, "Build again when it is less busy.")]
