"""Replies that are no turn at all, whatever gold expects."""

import re

from rules.evaluate.episodes import Stop
from rules.models.dialects import Reply

# What chat templates wrap a call in.
_CALL_MARKUP = re.compile(
    r"<tool_?calls?>|<function[=_]|<invoke name=|\[TOOL_CALLS\]|<\|python_tag\|>|\bto=functions\."
    r"|<[|｜]tool.calls?.(section.)?begin[|｜]>",
    re.I,
)
# Other templates have no markup, and the whole text is the call, in JSON or in Python.
_BARE_CALL = re.compile(
    r'(?:```\w*+)?[\s\[]*+(?:\{\s*+(?:"type":\s*+"function",\s*+)?"name":\s*+"([^"]++)",\s*+'
    r'"(?:arguments|parameters)"|([\w.-]++)\((?:\w++=|\)[\s\]`]*+\Z))'
)


def flaw_of(reply: Reply, tools: set[str]) -> Stop | None:
    """`tools` are the names that the model may have seen."""
    if reply.is_rejected:
        return Stop("call_rejected_by_server", reply.content or "")
    if reply.is_truncated:
        return Stop("truncated_reply", f"the reply ended with finish_reason {reply.finish_reason}")
    if reply.calls:
        return None
    # A server with no reasoning parser leaves the thoughts in the text. They are no answer, and no call.
    _, has_thoughts, text = (reply.content or "").rpartition("</think>")
    bare = _BARE_CALL.match(text := text.strip())
    if _CALL_MARKUP.search(text) or (bare and (bare[1] or bare[2]) in tools):
        return Stop("call_left_in_content", "the text holds a call that the server did not parse")
    if text:
        return None
    if has_thoughts or reply.has_reasoning:
        return Stop("answer_only_in_reasoning", "the reply has reasoning, and neither text nor a call")
    return Stop("empty_reply", "the reply has neither text nor a call")
