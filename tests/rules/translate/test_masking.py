import pytest
from hypothesis import given
from hypothesis import strategies as st

from rules.translate.masking import mask, placeholder_fault, prose
from rules.translate.metrics import scorer
from rules.translate.settings import Metric


@pytest.mark.parametrize(
    ("text", "tokens", "hidden"),
    [
        ("From New York to York.", {"York", "New York"}, ("New York", "York")),
        ("Mail a size M box", {"M", "mail"}, ("M",)),
        ("4.5 kg, 40 cm, 4 boxes", {"4"}, ("4",)),
        ("Send 500.000 dong", {"500000"}, ("500.000",)),
        ("请查询PX-1的状态", {"PX-1"}, ("PX-1",)),
        (r"a C:\1 (x)", {r"C:\1", "(x)"}, (r"C:\1", "(x)")),
    ],
)
def test_whole_tokens_are_masked_longest_first(text, tokens, hidden):
    assert mask(text, tokens, "en").hidden == hidden


WORDS = st.text("ab1_-., 0字", min_size=1, max_size=4)


@given(st.lists(WORDS, max_size=8).map("".join), st.lists(WORDS, max_size=5))
def test_masking_is_undone_exactly_whatever_the_order_of_the_tokens(text, tokens):
    masked = mask(text, tokens, "en")
    assert masked == mask(text, tokens[::-1], "en")
    assert masked.restored(masked.text) == text
    assert placeholder_fault(masked.text, masked.text) is None
    assert len(prose(masked.text)) == len(text) - sum(len(each) - 1 for each in masked.hidden)


def test_a_language_without_spaces_gets_credit_for_a_near_match():
    bleu, ter = scorer([Metric("sacrebleu", 0), Metric("ter", 0)], "zh")(
        "请问我的包裹在哪儿", "请问我的包裹在哪里"
    )
    assert 70 < bleu < 100 and 0 < ter < 20
