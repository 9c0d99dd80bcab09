"""Scores a model on the bundle beside this folder, under NeMo Evaluator 0.3.

    nel eval run --bench adapter.py --model-url URL --model-id ID --api-key KEY -o OUT

The environment needs `nemo-evaluator` and the `bfcl` that built the benchmark. It is `bfcl` that holds each
conversation and judges it, exactly as `bfcl eval --mode trace` does.
"""

import asyncio
import json
from pathlib import Path
from typing import Any, NoReturn

from nemo_evaluator.engine.artifacts import build_artifact_bundle
from nemo_evaluator.environments.base import EvalEnvironment
from nemo_evaluator.environments.registry import register

import bfcl

TEMPLATES = Path(__file__).resolve().with_name("templates.json")
BUNDLE = TEMPLATES.parent.with_name("nemo_evaluator_bundle")
DESCRIPTION = json.loads((BUNDLE / "bundle.json").read_bytes())


@register(DESCRIPTION["task_name"])
class FunctionCalling(EvalEnvironment):  # type: ignore[misc]
    def __init__(self, num_examples: int | None = None, protocol: str = "fair", concurrency: int = 8) -> None:
        super().__init__()
        self._options: dict[str, Any] = {
            "limit": num_examples,
            "protocol": protocol,
            "concurrency": concurrency,
        }

    async def seed(self, idx: int) -> NoReturn:
        raise NotImplementedError("A task is a conversation with tools, which only run_batch can hold.")

    async def verify(self, response: str, expected: str, sandbox: Any = None, **metadata: Any) -> NoReturn:
        raise NotImplementedError("A task is a conversation with tools, which only run_batch can hold.")

    async def run_batch(self, solver: Any, config: dict[str, Any]) -> dict[str, Any]:
        # The URL is that of NeMo Evaluator's proxy, which adds the key and the sampling settings.
        base_url = config["base_url"].rstrip("/").removesuffix("/chat/completions")
        scored = await asyncio.to_thread(
            bfcl.score_bundle,
            BUNDLE,
            templates=TEMPLATES,
            model=config["model"],
            base_url=base_url,
            **self._options,
        )
        summary = scored.summary
        low, high = summary.overall.interval_95 or (None, None)
        metrics: dict[str, Any] = {
            "pass@1": {"value": summary.overall.success_rate, "ci_lower": low, "ci_upper": high}
        }
        metrics |= {name: {"value": each.value} for name, each in summary.metrics.items() if each.denominator}
        categories = [
            {"category": name, "mean_reward": rate.success_rate, "n_samples": rate.passed + rate.failed}
            for name, rate in summary.breakdowns["category"].items()
        ]
        results = [
            {
                "problem_idx": index,
                "repeat": 0,
                "reward": float(task.failure_reason is None),
                "scoring_details": {"failure_reason": task.failure_reason},
                "metadata": {"task_id": task.task_id, "category": task.category},
            }
            for index, task in enumerate(scored.tasks)
        ]
        settings = {"model": config["model"], "eval_scope": "trace", "source": DESCRIPTION["source"]}
        bundle = build_artifact_bundle(self.name, results, metrics, settings | self._options, categories)
        return {**bundle, "_results": results}
