"""The differences that no score may overrule: a number, an identifier, a negation or an operator."""

# ruff: noqa: SIM905

import re
from itertools import pairwise

# A quoted phrase, or a run without spaces.
_TOKEN = re.compile(r'"[^"]*"|`[^`]*`|\S+')
_PLAIN_WORD = re.compile(r"[^\W\d_]+(?:[-'][^\W\d_]+)*")
_CODE_WORD = re.compile(r"AND|OR|NOT|[a-z]+[A-Z].*")
_NUMBERS = frozenset(
    """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen
    seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety hundred thousand million
    billion trillion dozen half quarter once twice single double triple first second third fourth fifth sixth
    seventh eighth ninth tenth last next previous ii iii iv vi vii viii ix xi xii january february march april
    may june july august september october november december monday tuesday wednesday thursday friday saturday
    sunday today tomorrow yesterday""".split()
)
_NEGATIONS = frozenset(
    """no not non never none nor neither nothing without cannot cant dont doesnt didnt isnt arent wasnt wont
    except exclude excludes excluding unless avoid anti off free""".split()
)
_COMPARISONS = frozenset(
    """or only before after since until above below over under more less fewer greater most least min max
    minimum maximum plus minus""".split()
)
_NEGATING_PREFIXES = ("un", "non", "dis", "de", "in", "im", "ir", "il", "anti", "a", "en", "ex")
_DIRECTIONS = frozenset({"to", "into", "than"})
FILLERS = frozenset(
    "a an the of for in on at to is are was do does i my me you can how what with and by about please".split()
)


def words(text: str) -> list[str]:
    """The text's words as written, without the punctuation of a sentence."""
    tokens = _TOKEN.findall(text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'"))
    found = []
    for token in tokens:
        word = token.rstrip("?!,.") if token[0].isalnum() else token
        if _PLAIN_WORD.fullmatch(word):
            found += word.removesuffix("'s").split("-")
        else:
            found.append(word)
    return found


def may_match(text: str, other: str) -> bool:
    """Whether two texts agree in their numbers, identifiers, names, negations and operators."""
    ours = words(text)
    theirs = words(other)
    our_plain = [w.lower() for w in ours]
    their_plain = [w.lower() for w in theirs]
    return (
        _exact_parts(ours) == _exact_parts(theirs)
        and _logic(our_plain) == _logic(their_plain)
        and _names(ours) <= set(their_plain)
        and _names(theirs) <= set(our_plain)
        and not _reverses(our_plain, their_plain)
        and not _reverses(their_plain, our_plain)
    )


def _exact_parts(tokens: list[str]) -> list[str]:
    """Numbers, code, symbols and search operators, in their order and their case."""
    return [
        token.lower() if token.lower() in _NUMBERS else token
        for token in tokens
        if not _PLAIN_WORD.fullmatch(token) or token.lower() in _NUMBERS or _CODE_WORD.fullmatch(token)
    ]


def _logic(tokens: list[str]) -> list[tuple[str, str]]:
    """Each negation and comparison, with the word that it governs."""
    content = [token.replace("'", "") for token in tokens if token not in FILLERS]
    operators = _NEGATIONS | _COMPARISONS | {t.replace("'", "") for t in tokens if t.endswith("n't")}
    return [(word, following) for word, following in pairwise([*content, ""]) if word in operators]


def _names(tokens: list[str]) -> set[str]:
    """Words with a capital that does not just begin the text, and lone letters, as in "vitamin d"."""
    names = set()
    for index, token in enumerate(tokens):
        without_opening_capital = token if index else "a" + token[1:]
        if len(token) == 1 or not without_opening_capital.islower():
            names.add(token.lower())
    return names - FILLERS


def _reverses(ours: list[str], theirs: list[str]) -> bool:
    """Whether their text has the opposite of a word of ours, or runs the other way."""
    only_theirs = set(theirs) - set(ours)
    for word in set(ours) - FILLERS:
        stems = {word.removeprefix(prefix) for prefix in ("", *_NEGATING_PREFIXES)}
        opposites = {word + "less", *(prefix + stem for prefix in _NEGATING_PREFIXES for stem in stems)}
        if not only_theirs.isdisjoint(opposites - {word}):
            return True
    return any((target, source) in _moves(theirs) for source, target in _moves(ours))


def _moves(tokens: list[str]) -> set[tuple[str, str]]:
    """Each (before, after) pair of words around a "to", as in "json to yaml"."""
    return {
        (source, target)
        for index, token in enumerate(tokens)
        if token in _DIRECTIONS
        for source in set(tokens[:index]) - FILLERS
        for target in set(tokens[index + 1 :]) - FILLERS
        if source != target
    }
