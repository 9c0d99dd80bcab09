"""A build that asks a model: deduplication with a served embedder, which never gives one vector twice."""

import random
from contextlib import contextmanager

from tests.support.chat_server import ChatServer, Response
from tests.support.tiny import template, tiny


def three_wordings(folder):
    """A pack with three texts to compare."""
    verbs = ("do", "perform", "finish")
    labels = "  intent: act\n  difficulty: easy\n"
    templates = "".join(
        template(verb, ["calm"]).replace("Please do", f"Please {verb}") + labels for verb in verbs
    )
    return tiny(folder, files={"task_templates.yaml": templates})


def embedded(server):
    return [text for request in server.requests for text in request["input"]]


@contextmanager
def served_embedder():
    """The server, and the overrides that make a build use it."""
    numbers = random.Random(0)

    def embed(request):
        vectors = ([numbers.gauss() for _ in range(16)] for _ in request["input"])
        return Response(200, {"data": [{"index": n, "embedding": each} for n, each in enumerate(vectors)]})

    with ChatServer(embed, route="embeddings") as server:
        block = {"enabled": True, "model_identifier": "m", "model_revision": "1", "base_url": server.url}
        block |= {"eps": 0.01, "remove_duplicates": True}
        overrides = {f"semantic_deduplication_config.{key}": value for key, value in block.items()}
        yield server, overrides | {"surface_quality_validation.enabled": True}
