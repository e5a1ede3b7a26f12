"""Finds secrets by where they stand: after a name, a flag or a keyword, in a file, a command or JSON.

A quote may have backslashes before it, since the text may be inside a JSON string.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from mcp_specproxy.redaction.names import is_secret, kind_of

# An unquoted value is judged by this much. A secret of half as much takes the rest of its line with it.
MAX_VALUE_CHARS = 500

_QUOTE = r"""\\{0,15}+["']"""
_NAME = r"(?<![\w.-])(?P<name>[\w.-]{1,100}+)"
# What parts two words of a command, on a line or in a list.
_GAP = rf"(?:{_QUOTE},\s*+|(?:{_QUOTE})?[ \t]++)"
_FLAG_END = rf"(?:{_GAP}(?!(?:{_QUOTE})?-)|=)"
_TYPE = r"(?::[ \t]*[\w.&\[\]| ]{1,30}?(?= =))?"
_NAME_FIELD = rf"\b(?:name|key|header)(?:{_QUOTE})?\s?[:=]\s?(?:{_QUOTE})?{_NAME}(?:{_QUOTE})?"
_VALUE_FIELD = rf"(?:{_QUOTE})?\bvalue(?:{_QUOTE})?\s?[:=]\s?"
_STRING = rf"{_QUOTE}(?:[^\n\"'\\]|\\.){{0,4000}}?{_QUOTE}"


def _after(programs: str, flags: str) -> str:
    return rf"\b(?:{programs})\b[^\n|;&]{{0,300}}?(?<![^\s\"']){flags}"


# `NAME=`, `"name": `, `name: str = `, `env["NAME"] = `, `'name' => ` and `**Name:** `, but no comparison.
_ASSIGNMENT = re.compile(
    rf"{_NAME}(?:{_QUOTE}\]?|\*\*|`)?{_TYPE}"
    r"(?P<sign>[ \t]*+(?:(?<=[A-Z])=|=>|[:?]?=(?![=~])|:(?!:|//)(?:\*\*)?)[ \t]*+)"
)
# Each ends where a value starts. The value is judged under the `name` group, or else as a password.
_BEFORE_ANY_WORD = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"(?<![\w.-])(?P<name>--?(?!no-)[a-z][\w.-]{{0,60}}+){_FLAG_END}",
        rf"{_NAME_FIELD},?\s*+{_VALUE_FIELD}",
        rf"{_VALUE_FIELD}(?={_STRING},\s*+(?:{_QUOTE})?{_NAME_FIELD})",
        rf"(?:(?-i:\bENV)|\bset(?:env|x)?(?: -g?x)?|\bconfig(?: --\w+)?) +(?:\S*:)?{_NAME} +(?![=-])",
        r"\b(?:login \S+\s+password|requirepass|masterauth) +",
        r"\b(?:(?-i:IDENTIFIED)|(?:user|to) +\S+ +identified) +(?:with +\w+ +)?(?:by(?: +password)?|as) +",
        r"\b(?:my|our|the|whose) (?:\w+ )?pass(?:word|phrase) (?:for \S+ )?is:? +(?=\S*\d|[\\\"'`])",
        _after(r"mysql\w*|mariadb[\w-]*|7za?", '(?-i:-p)(?![\\s"\']|\\\\+")'),
        _after(r"mysql\w*|mariadb[\w-]*|7za?", "(?-i:-p)(?=')"),
        _after(r"sshpass|mongo(?:sh|dump|restore|export|import)?|cqlsh|\w+\W+login", f"(?-i:-p){_GAP}"),
        _after("redis-cli|valkey-cli", f"-a{_GAP}"),
        _after("sqlcmd|bcp|(?:un)?zip|mosquitto_[ps]ub", f"(?-i:-P){_GAP}"),
        _after(r"ldap\w+", f"(?-i:-w){_GAP}"),
        _after("curl", rf"(?:-u|--(?:proxy-)?user)(?:{_GAP}|=)?(?:{_QUOTE})?[^\s:\"']*:"),
        _after("htpasswd", r"-\w*b\w* +(?:-\w+ +)*\S+ +\S+ +"),
        _after("gh secret set", f"(?:-b|--body){_FLAG_END}"),
        r"\b(?:echo|printf) +(?:-n +)?(?=[^\n|]{1,200}\|[^\n|]{0,200}(?:sudo -S|password-stdin|chpasswd))",
        r"\b(?:sqlplus|expdp|impdp) +(?:-\w+ +)*\w+/",
    )
]
_BEFORE_A_STRING = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"\b(?:password|(?-i:SECRET))(?: +for +\S+ *=| *\(| +)\s*E?",
        r"\b(?:crypt|(?:set|with)_?password)\(",
        rf"\b(?:define|(?:set|put|get|add)\w*|env|header)\(\s?{_QUOTE}{_NAME}{_QUOTE},\s*+",
        rf"\[\s?{_QUOTE}(?P<name>(?-i:[A-Z])[\w-]{{0,60}}+){_QUOTE},\s*+(?={_STRING}\s?\])",
        rf"(?:auth ?= ?|BasicAuth)\({_STRING},\s*+",
    )
]
# Each matches a whole `value`.
_AROUND_A_VALUE = [
    re.compile(pattern, re.IGNORECASE | re.MULTILINE)
    for pattern in (
        r"://[^\s/:@]*:(?!\d+/)(?P<value>[^\s\"@]{0,200}+(?:@[^\s/\"@]*+(?=@))*)@",
        r"://(?P<value>[\w-]{20,})@",
        r"(?<![^\s\"'=])\w++:(?P<value>[^\s@]{1,200}+)@(?:tcp|unix)\(",
        r"[?&](?:sig|key|code|(?:x-\w+-)?signature)=(?=[^\s&]{12})(?P<value>[^\s&?\"'\\]+)",
        rf"<{_NAME}[^<>]{{0,100}}>(?P<value>[^<>\n]+)</",
        r"^[\w.*-]+:(?:\d{4,5}|\*):[\w*-]+:[\w.@-]+:(?P<value>\S+) *$",
        rf"{_NAME}:[ \t]*[|>][+-]?[ \t]*\n(?P<indent>[ \t]+)(?P<value>.*(?:\n(?P=indent).*)*)",
        rf"{_QUOTE}{_NAME}{_QUOTE}: ?"
        rf"(?P<value>\[\s*{_QUOTE}[^\[\]]*\]|\{{(?![^{{}}]*type)\s*{_QUOTE}[^{{}}]*\}})",
        r"\binsert +into\b[^();]{1,100}"
        r"\([^()]{0,500}?\b(?P<name>\w*(?:passw|secret|token|api_key)\w*)[^()]*\)"
        r"\s*values\s*(?P<value>\((?=[^)]*')(?:'[^'\n]*'|[^;\n\"])*)",
    )
]

# A string that is cut off ends with the text. One that seems to start with `)` has in truth just ended.
_QUOTED = re.compile(
    r"""[bfrL]?(?P<quote>\"\"\"|'''|\\*+["'`])(?![),](?:\s|\\+[nr]|$)|\)[);,:](?:\s|\\+[nr]|$)|\)\.[a-z]{3}|\)\))(?P<value>.*?)(?:(?<![\\])(?<!\w'(?='))(?P=quote)(?!'\w)|\Z)"""
)
_WORD = re.compile(
    r"(?:(?:Basic|Bearer|Token|token|Digest|ApiKey) +)?(?:[^\s\"'`\\]++|\\++(?![\"'])|[\"'`](?=\w))++"
)
_REST_OF_LINE = re.compile(r"(?:[^\n\"\\ ]++| (?!#))*+")
_CLOSERS = ",;:)]}"

_KEYWORDS = re.compile(
    r"(?i:str|string|secretstr|bytes|int|bool|boolean|number|text|any|object|optional|await|new|yield|lambda|function"
    r"|async|not|typeof|the|a|an|your|if|must|is|required|varchar)"
)
_VARIABLE = re.compile(r"[&*!@$:]*[A-Za-z_]+(?:(?:\??\.|->|::)[A-Za-z_]\w*)*[!?]?")
# A function's name has a word in it. What comes before a bracket in a random password seldom has.
_CALL = re.compile(r"[&*!@$]?(?=[\w.]{0,40}[a-z]{3})[A-Za-z_][\w$]*+(?:(?:\??\.|->|::)\w++)*+[(\[<{]")
_NEVER_IN_CODE = re.compile(r"[)\]}][A-Za-z\d]|\w[#^@%;?!$]+\w")
_BRACKET = re.compile(r"[(\[{<]")
_PLACEHOLDER = re.compile(r"<[\w -]+>")
_DECLARES = re.compile(r"(?:\b(?:const|let|var|val|mut|final|return) +|[$@]|->)$")
_OPERATOR = re.compile(r" +(?:and|or|if|as|[-+*/%|?=&]+) ")


def by_place(text: str, lines: str) -> Iterator[tuple[int, int]]:
    """The start and end of each secret. `lines` is the text with real line ends for its escaped ones."""
    done = 0
    for found in _ASSIGNMENT.finditer(lines):
        if found.start() >= done and kind_of(found["name"]) != "ordinary":
            for start, done in _Assignment(text, lines, found).secrets():
                yield start, done
    for pattern in (*_BEFORE_ANY_WORD, *_BEFORE_A_STRING):
        for found in pattern.finditer(lines):
            if kind_of(_name_at(found)) == "ordinary":
                continue
            if quoted := _QUOTED.match(text, found.end()):
                yield from _if_secret(found, quoted, "value")
            elif pattern in _BEFORE_ANY_WORD and (word := _WORD.match(lines, found.end())):
                yield from _if_secret(found, word, 0)
    for pattern in _AROUND_A_VALUE:
        for found in pattern.finditer(lines):
            yield from _if_secret(found, found, "value")


def _if_secret(place: re.Match[str], value: re.Match[str], group: str | int) -> Iterator[tuple[int, int]]:
    if is_secret(_name_at(place), value[group]):
        yield value.span(group)


def _name_at(place: re.Match[str]) -> str:
    return place.groupdict().get("name", "password")


@dataclass(frozen=True, slots=True)
class _Assignment:
    """A name that suggests a secret, and the sign after it. What follows is a secret, or code, or prose."""

    text: str
    lines: str
    found: re.Match[str]

    def secrets(self) -> Iterator[tuple[int, int]]:
        start = self.found.end()
        if quoted := _QUOTED.match(self.text, start):
            name = self.found["name"]
            if name.isupper() and self.found["sign"].startswith(" "):
                # A constant in a program, such as `CACHE_KEY`, is not the secret that a variable would be.
                name = name.lower()
            if is_secret(name, quoted["value"]):
                yield quoted.span("value")
        elif (word := _WORD.match(self.lines, start, start + MAX_VALUE_CHARS)) and not self._is_code(word):
            value = self._unquoted_value(word)
            if not is_secret(self.found["name"], value):
                return
            if len(value) > MAX_VALUE_CHARS / 2:
                value = _rest_of_line(self.lines, start, len(self.lines))
            yield start, start + len(value)

    @property
    def _before(self) -> str:
        """The end of what its line has before the name."""
        start = self.found.start()
        return self.lines[max(0, start - 40) : start].rpartition("\n")[2]

    @property
    def _sets_a_variable(self) -> bool:
        """Whether it is `NAME=value`, as in a shell or an `.env` file, whose value may have any character."""
        return self.found["sign"] == "=" and self.found["name"].isupper()

    def _unquoted_value(self, word: re.Match[str]) -> str:
        name = self.found["name"]
        if self._before.endswith(("?", "&")):
            return word[0].partition("&")[0]
        if self._before.endswith(";"):
            return word[0].partition(";")[0]
        starts_line = not self._before.strip(" \t-")
        has_spaces = kind_of(name) == "password" and starts_line and self.found["sign"] != "="
        if has_spaces or name.lower().endswith("cookie"):
            return _rest_of_line(self.lines, word.start())
        if self._sets_a_variable:
            return word[0]
        # In JSON, a number ends at the comma.
        return re.split(rf",{_QUOTE}", word[0])[0].rstrip(_CLOSERS)

    def _goes_on_as_code(self, word: re.Match[str]) -> bool:
        """Whether a value that starts like a call is one. A password may have a bracket in it."""
        if _NEVER_IN_CODE.search(word[0]):
            return False
        if word[0].rstrip(",;").endswith(tuple("()[]{}>")):
            return True
        line = self.lines[word.start() : word.start() + 400].partition("\n")[0]
        return not self._sets_a_variable and re.search(r"[)\]}>]|[(\[{,]\s*$|\w \w", line) is not None

    def _is_code(self, word: re.Match[str]) -> bool:
        """Whether an unquoted value is a variable, a type, a call or prose, and so no secret itself."""
        name = self.found["name"]
        sign = self.found["sign"]
        rest = _rest_of_line(self.lines, word.start())
        value = re.split(rf",{_QUOTE}", word[0])[0].rstrip(_CLOSERS)
        if sign == ": " and (name == "PASS" or (name == "pass" and self._before.strip()[-1:].isalpha())):
            # A test runner's verdict, or "second pass:".
            return True
        if value.startswith(("${", "{{")) or _PLACEHOLDER.match(rest) or not is_secret(name, value):
            return True
        if _CALL.match(word[0]) or (_BRACKET.match(word[0]) and not self._sets_a_variable):
            return self._goes_on_as_code(word)
        if not _VARIABLE.fullmatch(value):
            return False
        owner, dot, last = value.lstrip("&*!@$").replace("->", ".").replace("::", ".").rpartition(".")
        if dot and (kind_of(last) != "ordinary" or owner.startswith(("self", "this", "process.", "os."))):
            return True
        if self._sets_a_variable:
            return value.startswith("$") and kind_of(value) != "ordinary"
        if _KEYWORDS.fullmatch(last) or _OPERATOR.match(rest, len(word[0])):
            return True
        if ":=" in sign or name.startswith(("self.", "this.", "cls.")) or _DECLARES.search(self._before):
            return True
        names_a_secret = kind_of(last) != "ordinary"
        if names_a_secret and (last == name.rpartition(".")[2] or (last.isupper() and "_" in last)):
            return not name.isupper() or last.isupper()
        is_closed = value != word[0]
        is_indented = self._before.isspace() and "=" in sign
        if kind_of(name) == "password":
            is_type = ":" in sign and last[0].isupper()
            return (is_closed and (is_type or bool(dot))) or ((is_closed or is_indented) and names_a_secret)
        is_prose = ":" in sign and " " in rest
        could_be_random = len(last) >= 24 and "_" not in last and not names_a_secret
        return not could_be_random and (is_closed or is_indented or is_prose or bool(dot))


def _rest_of_line(lines: str, start: int, most: int = MAX_VALUE_CHARS) -> str:
    found = _REST_OF_LINE.match(lines, start, start + most)
    assert found is not None
    return found[0].rstrip()
