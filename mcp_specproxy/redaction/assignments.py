"""Finds secrets that are assigned to a name, and tells them from code that only handles one.

`password = hunter2` is a secret, and `password = form.get("password")` is none. Where an unquoted word could
be either, it counts as a secret.
"""

import re
from collections.abc import Iterator

from mcp_specproxy.redaction.names import is_secret, kind_of
from mcp_specproxy.redaction.syntax import NAME, QUOTE, QUOTED, WORD

# An unquoted value is judged by this much. A secret of half as much takes the rest of its line with it.
MAX_VALUE_CHARS = 500
# A key of letters alone is no variable's name from this length on.
MAX_VARIABLE_CHARS = 24

_TYPE = r"(?::[ \t]*[\w.&\[\]| ]{1,30}?(?= =))?"
# `NAME=`, `"name": `, `name: str = `, `env["NAME"] = `, `'name' => ` and `**Name:** `, but no comparison.
_ASSIGNMENT = re.compile(
    rf"{NAME}(?=(?:{QUOTE}\]?|\*\*|`)?{_TYPE}"
    r"(?P<sign>[ \t]*+(?:(?<=[A-Z])=|=>|<-|[:?]?=(?![=~])|:(?!:|//)(?:\*\*)?)[ \t]*+))"
)
_REST_OF_LINE = re.compile(r"(?>[^\n\"\\ ]++| (?!#))*+")

_DECLARES = re.compile(r"(?:\b(?:const|let|var|val|mut|final|return) +|[$@]|->)$")
_PLACEHOLDER = re.compile(r"\$\{|\{\{|<[\w -]+>")
# A function's name has a word in it. What comes before a bracket in a random password seldom has.
_CALL = re.compile(r"[&*!@$]?(?=[\w.]{0,40}[a-z]{3})[A-Za-z_][\w$]*+(?>(?:\??\.|->|::)\w++)*+[(\[<{]")
_NEVER_IN_CODE = re.compile(r"[)\]}][A-Za-z\d]|\w[#^@%;?!$]+\w")
_GOES_ON_AS_CODE = re.compile(r"[)\]}>]|[(\[{,]\s*$|\w \w")
_VARIABLE = re.compile(r"[&*!@$:]*[A-Za-z_]+(?:(?:\??\.|->|::)[A-Za-z_]\w*)*[!?]?")
_OPERATOR = re.compile(r" +(?:and|or|if|as|[-+*/%|?=&]+) ")
# Types, keywords, and the words that a description starts with.
_NO_VALUE = re.compile(
    r"str|string|secretstr|bytes|int|bool|boolean|number|text|varchar|any|object|optional|required"
    r"|await|async|new|yield|lambda|function|not|typeof|the|a|an|your|if|must|is",
    re.IGNORECASE,
)


def by_assignment(text: str, lines: str) -> Iterator[tuple[int, int]]:
    """The start and end of each secret. `lines` is the text with real line ends for its escaped ones."""
    done = 0
    for found in _ASSIGNMENT.finditer(lines):
        if found.start() < done or kind_of(found["name"]) == "ordinary":
            continue
        start = found.end("sign")
        span = None
        if quoted := QUOTED.match(text, start):
            span = quoted.span("value") if is_secret(_name_to_judge(found), quoted["value"]) else None
        elif word := WORD.match(lines, start, start + MAX_VALUE_CHARS):
            span = _UnquotedValue(lines, found, word).secret_span()
        if span:
            done = span[1]
            yield span


def _name_to_judge(found: re.Match[str]) -> str:
    """The assigned name, in lower case if it is a program's constant, as in `STATE_KEY = "state"`.

    Names in capitals are otherwise judged more strictly, as environment variables.
    """
    is_constant = found["name"].isupper() and found["sign"].startswith(" ")
    return found["name"].lower() if is_constant else found["name"]


class _UnquotedValue:
    """A word without quotes that is assigned to a secret's name. It is a secret, or code, or prose."""

    def __init__(self, lines: str, assignment: re.Match[str], word: re.Match[str]) -> None:
        self._lines = lines
        self._name = assignment["name"]
        self._sign = assignment["sign"]
        self._start = word.start()
        self._word = word[0]
        self._bare = re.split(f",{QUOTE}", word[0])[0].rstrip(",;:)]}")
        """The word without the punctuation that ends it."""
        self._before = lines[max(0, assignment.start() - 40) : assignment.start()].rpartition("\n")[2]
        self._sets_a_variable = self._sign == "=" and self._name.isupper()
        """`NAME=value`, as in a shell or an `.env` file, whose value may have any character."""

    def secret_span(self) -> tuple[int, int] | None:
        if not is_secret(self._name, self._bare) or self._is_prose() or self._is_code():
            return None
        return self._start, self._start + len(self._whole_value())

    def _rest_of_line(self, most: int = MAX_VALUE_CHARS) -> str:
        found = _REST_OF_LINE.match(self._lines, self._start, self._start + most)
        assert found is not None
        return found[0].rstrip()

    def _whole_value(self) -> str:
        """The text to blank, which may end before the word does, or run to the end of the line."""
        if self._before.endswith(("?", "&")) and "&" in self._word:
            return self._word.partition("&")[0]
        if self._before.endswith(";") and ";" in self._word:
            return self._word.partition(";")[0]
        starts_line = not self._before.strip(" \t-")
        may_have_spaces = kind_of(self._name) == "password" and starts_line and self._sign != "="
        if may_have_spaces or self._name.lower().endswith("cookie") or len(self._word) > MAX_VALUE_CHARS / 2:
            return max(self._rest_of_line(len(self._lines)), self._word, key=len)
        return self._word if self._sets_a_variable else self._bare

    def _is_prose(self) -> bool:
        if _PLACEHOLDER.match(self._rest_of_line()):
            return True
        if self._sign != ": ":
            return False
        # A test runner's verdict, or "second pass:".
        return self._name == "PASS" or (self._name == "pass" and self._before.strip()[-1:].isalpha())

    def _is_code(self) -> bool:
        declares = _DECLARES.search(self._before) or (":=" in self._sign and not self._name.isupper())
        if declares or self._name.startswith(("self.", "this.", "cls.")):
            return True
        if _CALL.match(self._word) or (self._word[0] in "([{<" and not self._sets_a_variable):
            return self._is_call()
        return _VARIABLE.fullmatch(self._bare) is not None and self._is_variable()

    def _is_call(self) -> bool:
        """Whether a word that starts like a call is one. A password may have a bracket in it."""
        if _NEVER_IN_CODE.search(self._word):
            return False
        if self._word.rstrip(",;").endswith(tuple("()[]{}>")):
            return True
        line = self._lines[self._start : self._start + MAX_VALUE_CHARS].partition("\n")[0]
        return not self._sets_a_variable and _GOES_ON_AS_CODE.search(line) is not None

    def _is_variable(self) -> bool:
        """Whether a word of letters is a variable or a type. It could as well be a weak password."""
        owner, _, own_name = re.sub("->|::", ".", self._bare.lstrip("&*!@$")).rpartition(".")
        names_a_secret = kind_of(own_name) != "ordinary"
        holds_settings = owner.startswith(("self", "this", "process.", "os."))
        if owner and (names_a_secret or holds_settings or kind_of(owner) != "ordinary"):
            return True
        if self._sets_a_variable:
            return self._bare.startswith("$") and names_a_secret
        if _NO_VALUE.fullmatch(own_name) or _OPERATOR.match(self._rest_of_line(), len(self._word)):
            return True
        if own_name == self._name.rpartition(".")[2]:
            return True
        if names_a_secret and "_" in own_name and (own_name.isupper() or self._sign == " = "):
            return True
        is_closed = self._bare != self._word
        is_indented = self._before.isspace() and "=" in self._sign
        if kind_of(self._name) == "password":
            is_type = ":" in self._sign and own_name[0].isupper()
            if is_closed and (is_type or owner or self._sign == " = "):
                return True
            return names_a_secret and (is_closed or is_indented)
        if len(own_name) >= MAX_VARIABLE_CHARS and "_" not in own_name and not names_a_secret:
            return False
        is_described = ":" in self._sign and " " in self._rest_of_line() and "-" not in self._name
        return is_closed or is_indented or is_described or bool(owner)
