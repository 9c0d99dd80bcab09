import re

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from rules.translate.masking import mask, prose
from rules.translate.metrics import scorer
from rules.translate.settings import Metric
from rules.translate.soundness import number_fault, placeholder_fault


@pytest.mark.parametrize(
    ("text", "tokens", "hidden"),
    [
        ("From New York to York.", {"York", "New York"}, ("New York", "York")),
        ("Mail a size M box", {"M", "mail"}, ("M",)),
        ("4.5 kg, 40 cm, 4 boxes", {"4"}, ("4",)),
        ("Send 500.000 dong", {"500000"}, ("500000",)),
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
    assume(not re.search(r"\d[., ]\d{3}", text))  # A grouped number comes back in its plain form.
    assert masked.restored(masked.text) == text
    assert placeholder_fault(masked.text, masked.text) is None
    assert len(prose(masked.text)) == len(text) - sum(len(each) - 1 for each in masked.hidden)


def test_a_language_without_spaces_gets_credit_for_a_near_match():
    bleu, ter = scorer([Metric("sacrebleu", 0), Metric("ter", 0)], "zh")(
        "请问我的包裹在哪儿", "请问我的包裹在哪里"
    )
    assert 70 < bleu < 100 and 0 < ter < 20


@pytest.mark.parametrize(
    ("text", "translation", "lost"),
    [
        ("Today is 2027-03-01.", "今天是2027年3月1日。", None),
        ("Today is 2027-03-01.", "Heute ist 2027-01-03.", "2027-03-01"),
        ("Come 12:00-16:00.", "Komm von 12:00 bis 16:00.", None),
        ("Up to 12,000 g at 1.50.", "Bis 12000 g zu 1,50.", None),
        ("Up to 12000 g.", "Bis 12.000 g.", None),
        ("It costs 1.05.", "Es kostet 1,5.", "1.05"),
        ("Over 500 euros.", "Über 5000 Euro.", "500"),
        ("Send 25 of three sizes.", "أرسل ٢٥ من 3 أحجام.", None),
    ],
)
def test_a_number_may_change_its_punctuation_and_script_but_not_its_digits(text, translation, lost):
    assert number_fault(text, translation) == (
        lost and f"loses the number {lost}, which must stay as it is written"
    )


def test_two_placeholders_may_not_run_together():
    text = mask("Take 3 of 15.", {"3", "15"}, "en").text
    assert "joins" in placeholder_fault(text, text.replace(" of ", ""))
