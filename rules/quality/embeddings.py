"""Embedding texts, with ONNX Runtime or an OpenAI-compatible server. Each vector is recorded."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
from msgspec import Struct

from rules.canonical import canonical, sha256, value_hash
from rules.quality.embedding_model import MODEL_KEY, Weights
from rules.quality.inference import batches, infer
from rules.statuses import ENDPOINT
from store.digests import Ref, encode
from store.errors import FAILURE, Error
from store.replies import Replies
from store.rule import Rule, Work

# Vectors are kept as int16 of this length. Their dot products are then exact in float32, so no comparison
# depends on the order in which a machine adds.
LENGTH = 4000

_FORMAT = f"int16/{LENGTH}"
_IN_FLIGHT = 8
_SERVER = "semantic_deduplication_config.base_url"

Keep = Callable[[list[str], Any], None]  # Takes a batch of texts, and a vector for each.


class LocalModel(Struct, frozen=True, tag=True):
    weights: Weights

    def embed(self, work: Work, texts: list[str], keep: Keep) -> None:
        with TemporaryDirectory(dir=work.objects.scratch) as folder:
            for name, file in self.weights.items():
                work.objects.copy(file, Path(folder, name))
            for batch, vectors in infer(Path(folder), texts):
                keep(batch, vectors)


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
                list(threads.map(ask, batches(texts)))
        except (NoReply, msgspec.DecodeError) as error:
            mend = "Check the server and build again: the embeddings so far are kept."
            raise Error.at(_SERVER, f"gave no embeddings: {error}", mend, status=ENDPOINT) from None
        work.counts["model_requests"] += client.requests


Embedder = LocalModel | ServedModel


def signature(model: Embedder) -> str:
    """Names the weights. Whose key pays for them is no part of that."""
    if isinstance(model, LocalModel):
        return sha256(encode(model.weights))
    return sha256(encode([model.base_url, model.model, model.revision]))


def _requests(model: Embedder, texts: list[str]) -> dict[str, str]:
    """The hash that each text's vector is recorded under."""
    weights = signature(model)
    return {text: value_hash({"embedding": _FORMAT, "weights": weights, "input": text}) for text in texts}


def requests_due(model: ServedModel, texts: list[str], replies: Replies) -> int:
    new = [text for text, request in _requests(model, texts).items() if not replies.get(request)]
    return len(batches(new))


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
            raise Error.at(MODEL_KEY, "gave vectors of different sizes", mend, status=FAILURE)
        return work.put(b"".join(vectors.values()))


def _quantised(vectors: Any) -> Any:
    import numpy as np

    lengths = np.linalg.norm(matrix := np.array(vectors, np.float64), axis=1, keepdims=True)
    if not (np.isfinite(lengths).all() and lengths.all()):
        mend = "Check that it is an embedding model."
        raise Error.at(MODEL_KEY, "gave a vector that is zero or not finite", mend, status=FAILURE)
    return (matrix / lengths * LENGTH).round().astype("<i2")
