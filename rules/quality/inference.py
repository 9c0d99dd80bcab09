"""Running a local embedding model with ONNX Runtime."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rules.grouping import grouped
from rules.quality.embedding_model import GRAPHS, MODEL_KEY, POOLING, TOKENIZER
from store.errors import FAILURE, Error

_BATCH = 32
_MOST_TOKENS = 512


def infer(folder: Path, texts: list[str]) -> Iterator[tuple[list[str], Any]]:
    """Batches of the texts, each with a vector a text."""
    # Read on import. Without it, ONNX Runtime reports to its maker.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import numpy as np
    import onnxruntime
    from tokenizers import Tokenizer, Truncation

    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Other workers need the cores.
    try:
        graph = next(folder / name for name in GRAPHS if (folder / name).exists())
        session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        tokenizer = Tokenizer.from_file(str(folder / TOKENIZER)).compile()
        pooling = json.loads((folder / POOLING).read_bytes()) if (folder / POOLING).exists() else {}
        encodings = tokenizer.encode_batch(
            texts, padding=None, truncation=Truncation(max_length=_MOST_TOKENS)
        )
        tokens = {text: encoding.ids for text, encoding in zip(texts, encodings, strict=True)}
        # Texts of one length need no padding, which would cost time and make a vector depend on its batch.
        for alike in grouped(texts, lambda text: len(tokens[text])).values():
            for batch in batches(alike):
                ids = np.array([tokens[text] for text in batch], np.int64)
                inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0}
                outputs = session.run(None, {each.name: inputs[each.name] for each in session.get_inputs()})
                names = [each.name for each in session.get_outputs()]
                yield batch, _pooled(dict(zip(names, outputs, strict=True)), pooling)
    except Exception as error:  # The errors of these libraries share no narrower base.
        cause = f"cannot be run as an embedding model: {str(error).replace(f'{folder}/', '')}"
        raise Error.at(MODEL_KEY, cause, "Download or export it again.", status=FAILURE) from None


def _pooled(outputs: dict[str, Any], pooling: dict[str, Any]) -> Any:
    states = outputs.get("sentence_embedding", next(iter(outputs.values())))
    if states.ndim == 2:
        return states
    if pooling.get("pooling_mode_cls_token"):
        return states[:, 0]
    return states[:, -1] if pooling.get("pooling_mode_lasttoken") else states.mean(axis=1)


def batches(texts: list[str]) -> list[list[str]]:
    return [texts[start : start + _BATCH] for start in range(0, len(texts), _BATCH)]
