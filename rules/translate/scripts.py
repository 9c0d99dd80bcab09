"""Writing systems, as evidence that a text is in its language."""

import unicodedata

from rules.translate.settings import Script, primary

_BY_LANGUAGE: dict[str, Script] = {
    "ar": "arabic",
    "el": "greek",
    "he": "hebrew",
    "hi": "devanagari",
    "ja": "japanese",
    "ko": "hangul",
    "ru": "cyrillic",
    "th": "thai",
    "zh": "han",
}
# How Unicode's names of their letters begin, where that is not the script's own name.
_NAMES = {"han": ("CJK",), "japanese": ("HIRAGANA", "KATAKANA", "CJK")}


def script_of(language: str) -> Script | None:
    return None if "latn" in language.lower().split("-") else _BY_LANGUAGE.get(primary(language))


def has_script(text: str, script: Script) -> bool:
    names = _NAMES.get(script, (script.upper(),))
    return any(unicodedata.name(each, "").startswith(names) for each in text if each.isalpha())
