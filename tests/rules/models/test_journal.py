from contextlib import closing

import pytest

from rules.models.journal import Journal
from store.errors import Error
from store.local import open_store
from store.replies import Replies


def written(path, **entries):
    with closing(Journal(path, "key", "cache")) as journal:
        for key, text in entries.items():
            journal.put({"key": key, "text": text}, [("request", {"key": key})])
        return {key: found["text"] for key in "abc" if (found := journal.get(key))}


def test_a_kill_at_any_byte_loses_only_the_entry_being_written(tmp_path):
    written(path := tmp_path / "cache.jsonl", a="line\u2028break")
    first = path.stat().st_size
    written(path, b="second")
    whole = path.read_bytes()
    for end in range(first, len(whole), 23):
        path.write_bytes(whole[:end])
        written(path, c="third")
        assert written(path) == {"a": "line\u2028break", "c": "third"}


def test_other_damage_is_refused_by_line(tmp_path):
    written(path := tmp_path / "cache.jsonl", a="one", b="two")
    path.write_bytes(damaged := path.read_bytes().replace(b"one", b"uno"))
    with pytest.raises(Error, match=r"cache\.jsonl:2"):
        written(path)
    assert path.read_bytes() == damaged


def test_joined_files_may_repeat_an_entry_but_not_contradict_it(tmp_path):
    written(one := tmp_path / "one", a="yes")
    written(other := tmp_path / "other", a="no")
    one.write_bytes(one.read_bytes() * 2)
    assert written(one) == {"a": "yes"}
    one.write_bytes(one.read_bytes() + other.read_bytes())
    with pytest.raises(Error) as caught:
        written(one)
    assert caught.value.problems[0].code == "cache_conflict"


def test_a_stored_reply_that_is_damaged_or_misfiled_is_a_miss():
    with open_store() as store:
        replies = Replies(store)
        replies.put("a", b"one\ntwo")
        replies.put("b", b"three")
        assert replies.get("a") == b"one\ntwo"
        replies.location("b").write_bytes(record := replies.location("a").read_bytes())
        replies.location("a").write_bytes(record[:-1])
        assert [replies.get(key) for key in "abc"] == [None] * 3
