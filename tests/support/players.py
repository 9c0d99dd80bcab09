"""Scripted models derived from gold. A player maps a chat request to the assistant's next message."""

import copy
import json
import uuid


def call(name, arguments):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return {"id": uuid.uuid4().hex, "type": "function", "function": {"name": name, "arguments": text}}


def calling(*calls):
    return {"role": "assistant", "content": None, "tool_calls": list(calls)}


def saying(text):
    return {"role": "assistant", "content": text}


class Player:
    """Plays gold, or what `rewrite(row, turns)` makes of its assistant messages. Call ids are always new."""

    def __init__(self, rows, rewrite=lambda row, turns: turns):
        self._scripts = {}
        for row in rows:
            users = [each["content"] for each in row["messages"] if each["role"] == "user"]
            turns = rewrite(row, [_turn(each) for each in row["messages"] if each["role"] == "assistant"])
            # Tasks that open alike differ in a later user turn, and act alike until then.
            for heard in range(1, len(users) + 1):
                self._scripts[tuple(users[:heard])] = turns

    def __call__(self, request):
        messages = request["messages"]
        turns = self._scripts[tuple(each["content"] for each in messages if each["role"] == "user")]
        spoken = sum(each["role"] == "assistant" for each in messages)
        turn = copy.deepcopy(turns[spoken]) if spoken < len(turns) else saying("Done.")
        for each in turn.get("tool_calls", ()):
            if "id" in each:
                each["id"] = uuid.uuid4().hex
        return turn


def _turn(message):
    calls = [call(**each["function"]) for each in message.get("tool_calls") or ()]
    return calling(*calls) if calls else saying(message["content"])


def calls_of(turns):
    return [each for turn in turns for each in turn.get("tool_calls", ())]


def arguments_of(each):
    return json.loads(each["function"]["arguments"])


def with_arguments(change):
    """A rewrite that passes each call's arguments through `change(name, arguments)`."""

    def rewrite(row, turns):
        for each in calls_of(turns):
            each["function"]["arguments"] = change(each["function"]["name"], arguments_of(each))
        return turns

    return rewrite
