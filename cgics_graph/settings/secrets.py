"""Keeping credentials out of text that is shown or stored."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote, urlsplit

HIDDEN = "[hidden]"
SHORTEST_SECRET = 6  # a placeholder such as "x" or "EMPTY" is no secret, and may be a word
SHORTEST_PIN = 4  # in an error, a field that is named as a secret is hidden from this length
SHORTEST_PIECE = 8  # servers shorten what they echo, so this much of a secret is hidden too
_SECRET_NAME = re.compile(r"key|token$|secret|pass|auth|credential|^pin$", re.IGNORECASE)
_PLAIN_WORDS = re.compile(r"[a-z ]+")
# Some gateways take their token in the path. It is a long run of letters and digits, which no route is.
_TOKEN_IN_PATH = re.compile(r"(?=[^/]*\d)[^/]*[A-Za-z0-9]{16}[^/]*|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def tokens_in(url: str) -> list[str]:
    """The parts of a URL's path that look like credentials."""
    return [part for part in urlsplit(url).path.split("/") if _TOKEN_IN_PATH.fullmatch(part)]


def shown_url(url: str) -> str:
    """An endpoint's URL as errors, reprs and traces give it."""
    for token in tokens_in(url):
        url = url.replace(token, HIDDEN)
    return url


class Secrets:
    """Any value in `fields`, at any depth, may be a secret: only the user's server knows which are."""

    def __init__(self, fields: Mapping[str, Any]) -> None:
        self._all: set[str] = set()
        self._never_an_answer: set[str] = set()
        for name, value in _leaves("", fields):
            named_as_secret = bool(_SECRET_NAME.search(name))
            is_long = len(value) >= SHORTEST_SECRET
            spellings = {value, json.dumps(value)[1:-1], value.replace("/", "\\/"), quote(value, safe="")}
            if is_long or (named_as_secret and len(value) >= SHORTEST_PIN):
                self._all |= spellings
            if is_long and (named_as_secret or not _PLAIN_WORDS.fullmatch(value)):
                self._never_an_answer |= spellings

    def out_of_error(self, text: str) -> str:
        """`text` without any secret, or any long piece of one."""
        pieces = {
            secret[start : start + SHORTEST_PIECE]
            for secret in self._all
            for start in range(max(1, len(secret) - SHORTEST_PIECE + 1))
        }
        return _hide(text, pieces)

    def out_of_answer(self, text: str) -> str:
        """`text` without any secret. Plain words stay, since a field may list the names that a model is to use."""
        return _hide(text, self._never_an_answer)


def _leaves(name: str, value: Any) -> Iterator[tuple[str, str]]:
    """Each text or number inside `value`, with the name of the field that holds it."""
    if isinstance(value, Mapping):
        for inner_name, inner in value.items():
            yield from _leaves(str(inner_name), inner)
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _leaves(name, inner)
    elif isinstance(value, str | int) and not isinstance(value, bool):
        yield name, str(value)


def _hide(text: str, pieces: Iterable[str]) -> str:
    """Replace each stretch of `text` that is made of `pieces`, which may overlap."""
    covered: set[int] = set()
    for piece in pieces:
        start = text.find(piece)
        while start >= 0:
            covered.update(range(start, start + len(piece)))
            start = text.find(piece, start + 1)
    if not covered:
        return text
    shown = []
    for place, character in enumerate(text):
        if place not in covered:
            shown.append(character)
        elif place - 1 not in covered:
            shown.append(HIDDEN)
    return "".join(shown)
