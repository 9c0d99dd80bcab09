"""How near a backtranslation comes to the text that it began as."""

from collections.abc import Callable

from rules.translate.settings import Metric, is_unspaced
from store.errors import Error

Scorer = Callable[[str, str], list[float]]  # From a backtranslation and its source, a score for each metric.


def scorer(metrics: list[Metric], language: str) -> Scorer:
    try:
        import sacrebleu
    except ImportError:
        mend = "Install bfcl with its extra `translate`: pip install 'bfcl[translate]'."
        raise Error.at("translate", "needs sacrebleu", mend) from None
    # Effective order keeps a sentence of under four words from scoring 0.
    known = {
        "sacrebleu": sacrebleu.BLEU(effective_order=True),
        "chrf": sacrebleu.CHRF(),
        "ter": sacrebleu.TER(),
    }

    def score(back: str, source: str) -> list[float]:
        if is_unspaced(language):  # BLEU and TER count words, and would see just one.
            back, source = " ".join(back), " ".join(source)
        return [round(known[each.type].sentence_score(back, [source]).score, 4) for each in metrics]

    return score
