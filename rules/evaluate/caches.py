"""Where an evaluation keeps what it has paid for."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from rules.evaluate.config import EvalConfig
from rules.evaluate.names import CANDIDATE_CACHE, JUDGE_CACHE, TOOL_CACHE
from rules.models.journal import Journal
from store.local import Store
from store.replies import Replies

# How the code of an error in each file begins.
CODES = {
    CANDIDATE_CACHE: "eval_candidate_cache",
    JUDGE_CACHE: "eval_candidate_cache",
    TOOL_CACHE: "eval_tool_trace_cache",
}


@dataclass(frozen=True)
class Caches:
    """Each is None if it is off."""

    candidates: Journal | None = None
    judge: Journal | None = None
    episodes: Journal | None = None
    shared: Replies | None = None  # Across directories, and so only for pinned weights.
    is_fresh: bool = False  # Whether `shared` is only written.


@contextmanager
def open_caches(config: EvalConfig, store: Store, *, fresh: bool) -> Iterator[Caches]:
    settings, is_real = config.settings, not config.envelope.dry_run
    keeps_replies = is_real and settings.outputs.cache_candidate_responses
    keeps_episodes = is_real and settings.outputs.cache_tool_results and settings.eval.is_executable
    with ExitStack() as stack:

        def journal(name: str, key_field: str = "request_hash") -> Journal:
            return stack.enter_context(closing(Journal(config.output_dir / name, key_field, CODES[name])))

        yield Caches(
            journal(CANDIDATE_CACHE) if keeps_replies else None,
            journal(JUDGE_CACHE) if keeps_replies and settings.scoring.judge else None,
            journal(TOOL_CACHE, "trace_key") if keeps_episodes else None,
            Replies(store) if keeps_replies else None,
            fresh,
        )
