"""Phrases out of whatever an MLLM wrote."""

import re
from contextlib import suppress

from pydantic_core import from_json

_MAX_CHARS = 20_000
_ARTICLE = re.compile(r"^(?:and |or )?(?:an? |the |some )?")
_LEAD_IN = re.compile(r"^.*\b(?:is|are|be|shows?|depicts?|like|see|it's)\s+(?:called\s+)?")
_NOT_A_NAME = re.compile(r"\b(?:i|i'm|sorry|cannot|can't|unable|here|sure|okay|certainly|json|concepts?)\b")
_REFUSAL = re.compile(
    r"\b(?:sorry|apologi[sz]e|cannot|can't|can not|won't|unable|not able|don't know|do not know|not sure|as an ai)\b"
)
# What a model or a proxy writes in place of a name.
_NO_ANSWER = re.compile(
    r"no|yes|none|null|n/a|nothing|unknown|unclear|error|refused|(?:content|request) (?:blocked|filtered|refused)"
)
_MARKUP = re.compile(r"[<>{}\[\]|\\=@^~$%\ufffd]")


def parse_concepts(text: str, max_words: int = 3) -> list[str]:
    """Reads JSON, whole or cut off, bare or fenced, after any thinking; failing that, a list or sentences."""
    answer = without_thinking(text).replace("\u2019", "'")[-_MAX_CHARS:]
    items = _from_json(answer)
    phrases = (clean(item, max_words) for item in (_from_prose(answer) if items is None else items))
    return list(dict.fromkeys(filter(None, phrases)))


def without_thinking(text: str) -> str:
    """What follows a model's thinking. Thinking that was cut off leaves nothing."""
    return text.rpartition("</think>")[2].partition("<think>")[0].strip()


def _from_json(text: str) -> list[str] | None:
    keyed = [match.end() - 1 for match in re.finditer(r"""concepts["']?\s*:\s*\[""", text, re.IGNORECASE)]
    for start in keyed[::-1] or [match.start() for match in re.finditer(r"""\[\s*["'{\]]""", text)][:5]:
        array = text[start:].partition("]")
        for spelling in (array[0], array[0].replace("'", '"')):
            with suppress(ValueError):
                items = from_json(spelling.rstrip(", \n") + array[1], allow_partial=True)
                firsts = (next(iter(i.values()), None) if isinstance(i, dict) else i for i in items)
                return [item for item in firsts if isinstance(item, str)]
    if single := re.search(r'"concepts?"\s*:\s*"([^"]*)"', text):
        return single[1].split(",")
    return [] if text.lstrip().startswith("{") else None


def _from_prose(text: str) -> list[str]:
    items = []
    for line in text.splitlines():
        line = re.sub(r"^\s*(?:[-*\u2022]|\d+[.)])\s+", "", line)
        if _REFUSAL.search(line.lower()):  # its other clauses, such as "however" or "for safety", are no names
            continue
        if marked := re.findall(r'\*\*([^*]+)\*\*|"([^"]+)"', line):
            items += [bold or quoted for bold, quoted in marked]
        elif not line.startswith("```"):
            items += re.split(r"[,;.]| or ", line.rpartition(":")[2].partition(" - ")[0])
    return [item for item in items if not _NOT_A_NAME.search(_LEAD_IN.sub("", item.lower()))]


def clean(item: str, max_words: int) -> str:
    """A lower-case noun phrase, or "" if `item` holds none that is short enough."""
    phrase = re.sub(r"\([^)]*\)", "", item[:300].lower().replace("_", " "))
    phrase = " ".join("".join(c for c in phrase if c.isprintable() or c.isspace()).split())
    phrase = _ARTICLE.sub("", _LEAD_IN.sub("", phrase).strip("\"'`*.,:;!? "))
    if len(phrase.split()) > max_words:
        phrase = re.split(r" (?:\w+ing )?(?:on|in|at|with|near|that|which|by|under|next) ", phrase)[0]
    fits = len(phrase.split()) <= max_words and len(phrase) <= 80
    return phrase if fits and _could_be_a_name(phrase) else ""


def _could_be_a_name(phrase: str) -> bool:
    has_letters = any(character.isalpha() for character in phrase)
    return has_letters and not (_MARKUP.search(phrase) or _REFUSAL.search(phrase) or _NO_ANSWER.fullmatch(phrase))
