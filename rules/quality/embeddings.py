"""Embedding texts, with ONNX Runtime or an OpenAI-compatible server. Each vector is recorded."""

import json
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
from msgspec import Struct

from rules.canonical import canonical, sha256, value_hash
from rules.quality.embedding_model import GRAPHS, POOLING, TOKENIZER, Weights
from rules.quality.row_classes import grouped
from rules.statuses import ENDPOINT
from store.digests import Ref, encode
from store.errors import FAILURE, Error
from store.replies import Replies
from store.rule import Rule, Work

# Vectors are kept as int16 of this length. Their dot products are then exact in float32, so no comparison
# depends on the order in which a machine adds.
LENGTH = 4000

_FORMAT = f"int16/{LENGTH}"
_BATCH = 32
_IN_FLIGHT = 8
_MOST_TOKENS = 512
_MODEL = "semantic_deduplication_config.model_identifier"
_SERVER = "semantic_deduplication_config.base_url"

Keep = Callable[[list[str], Any], None]  # Takes a batch of texts, and a vector for each.


class LocalModel(Struct, frozen=True, tag=True):
    weights: Weights

    def embed(self, work: Work, texts: list[str], keep: Keep) -> None:
        with TemporaryDirectory(dir=work.objects.scratch) as folder:
            for name, file in self.weights.items():
                work.objects.copy(file, Path(folder, name))
            for batch, vectors in _infer(Path(folder), texts):
                keep(batch, vectors)


def _infer(folder: Path, texts: list[str]) -> Iterator[tuple[list[str], Any]]:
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
            for batch in _batches(alike):
                ids = np.array([tokens[text] for text in batch], np.int64)
                inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0}
                outputs = session.run(None, {each.name: inputs[each.name] for each in session.get_inputs()})
                names = [each.name for each in session.get_outputs()]
                yield batch, _pooled(dict(zip(names, outputs, strict=True)), pooling)
    except Exception as error:  # The errors of these libraries share no narrower base.
        cause = f"cannot be run as an embedding model: {str(error).replace(f'{folder}/', '')}"
        raise Error.at(_MODEL, cause, "Download or export it again.", status=FAILURE) from None


def _pooled(outputs: dict[str, Any], pooling: dict[str, Any]) -> Any:
    states = outputs.get("sentence_embedding", next(iter(outputs.values())))
    if states.ndim == 2:
        return states
    if pooling.get("pooling_mode_cls_token"):
        return states[:, 0]
    return states[:, -1] if pooling.get("pooling_mode_lasttoken") else states.mean(axis=1)


class _Embedding(Struct):
    index: int
    embedding: list[float]


class _Reply(Struct):
    data: list[_Embedding]


class ServedModel(Struct, frozen=True, tag=True):
    base_url: str
    model: str
    revision: str
    api_key_env: str | None

    def embed(self, work: Work, texts: list[str], keep: Keep) -> None:
        from rules.models.chat import ChatClient, NoReply

        client = ChatClient(self.base_url, self.api_key_env, timeout_s=120, max_retries=4, route="embeddings")

        def ask(batch: list[str]) -> None:
            body = canonical({"model": self.model, "input": batch, "encoding_format": "float"}).encode()
            reply = msgspec.json.decode(client.complete(body)[-1].text, type=_Reply)
            vectors = {each.index: each.embedding for each in reply.data}
            if sorted(vectors) != list(range(len(batch))) or len(set(map(len, vectors.values()))) > 1:
                raise NoReply(f"{len(batch)} texts did not get one vector each, of one size")
            keep(batch, [vectors[index] for index in range(len(batch))])

        try:
            with ThreadPoolExecutor(_IN_FLIGHT) as threads, closing(client):
                list(threads.map(ask, _batches(texts)))
        except (NoReply, msgspec.DecodeError) as error:
            mend = "Check the server and build again: the embeddings so far are kept."
            raise Error.at(_SERVER, f"gave no embeddings: {error}", mend, status=ENDPOINT) from None
        work.counts["model_requests"] += client.requests


Embedder = LocalModel | ServedModel


def signature(model: Embedder) -> str:
    """Names the weights. Whose key pays for them is no part of that."""
    return sha256(
        encode(model.weights if isinstance(model, LocalModel) else msgspec.structs.astuple(model)[:3])
    )


def _requests(model: Embedder, texts: list[str]) -> dict[str, str]:
    """The hash that each text's vector is recorded under."""
    weights = signature(model)
    return {text: value_hash({"embedding": _FORMAT, "weights": weights, "input": text}) for text in texts}


def requests_due(model: ServedModel, texts: list[str], replies: Replies) -> int:
    return len(
        _batches([text for text, request in _requests(model, texts).items() if not replies.get(request)])
    )


class Embed(Rule[Ref[bytes]], frozen=True):
    """A matrix of int16, a row a text."""

    texts: Ref[list[str]]
    model: Embedder

    def run(self, work: Work) -> Ref[bytes]:
        replies, requests = work.replies, _requests(self.model, work.get(self.texts))
        replies.prefetch(requests.values())
        vectors = {text: replies.get(request) or b"" for text, request in requests.items()}

        def keep(batch: list[str], embedded: Any) -> None:
            for text, vector in zip(batch, _quantised(embedded), strict=True):
                vectors[text] = vector.tobytes()
                replies.put(requests[text], vectors[text])

        if new := [text for text, vector in vectors.items() if not vector]:
            self.model.embed(work, new, keep)
        if len(set(map(len, vectors.values()))) > 1:
            mend = "If the server now runs other weights, change model_revision."
            raise Error.at(_MODEL, "gave vectors of different sizes", mend, status=FAILURE)
        return work.put(b"".join(vectors.values()))


def _quantised(vectors: Any) -> Any:
    import numpy as np

    lengths = np.linalg.norm(matrix := np.array(vectors, np.float64), axis=1, keepdims=True)
    if not (np.isfinite(lengths).all() and lengths.all()):
        mend = "Check that it is an embedding model."
        raise Error.at(_MODEL, "gave a vector that is zero or not finite", mend, status=FAILURE)
    return (matrix / lengths * LENGTH).round().astype("<i2")


def _batches(texts: list[str]) -> list[list[str]]:
    return [texts[start : start + _BATCH] for start in range(0, len(texts), _BATCH)]
