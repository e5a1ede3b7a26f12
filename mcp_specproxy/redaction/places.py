"""Finds secrets by their place in a command, a statement, a URL or a document."""

import re
from collections.abc import Iterator

from mcp_specproxy.redaction.names import is_secret, kind_of
from mcp_specproxy.redaction.syntax import NAME, QUOTE, QUOTED, WORD

# What parts two words of a command, on a line or in a list.
_GAP = rf"(?:{QUOTE},\s*+|(?:{QUOTE})?[ \t]++)"
_FLAG_END = rf"(?:{_GAP}(?!(?:{QUOTE})?-)|=)"
_NAME_FIELD = rf"\b(?:name|key|header|type)(?:{QUOTE})?\s?[:=]\s?(?:{QUOTE})?{NAME}(?:{QUOTE})?"
_VALUE_FIELD = rf"(?:{QUOTE})?\bvalue(?:{QUOTE})?\s?[:=]\s?"
_STRING = rf"{QUOTE}(?:[^\n\"'\\]|\\.){{0,4000}}?{QUOTE}"


def _after(programs: str, flags: str) -> str:
    """A pattern for one of these programs, and then one of these flags in the same command."""
    return rf"\b(?:{programs})\b[^\n|;&]{{0,300}}?(?<![^\s\"']){flags}"


# Each ends where a value starts. The value is judged under the `name` group, or else as a password.
_BEFORE_ANY_WORD = [
    re.compile(pattern, re.IGNORECASE | re.MULTILINE)
    for pattern in (
        rf"(?<![\w.-])(?P<name>--?(?!no-)[a-z][\w.-]{{0,60}}+){_FLAG_END}",
        rf"{_NAME_FIELD},?\s*+{_VALUE_FIELD}",
        rf"{_VALUE_FIELD}(?={_STRING},\s*+(?:{QUOTE})?{_NAME_FIELD})",
        rf"(?:(?-i:\bENV)|\bset(?:env|x)?(?: -g?x)?|\bconfig(?: --\w+)?) +(?:\S*:)?{NAME} +(?![=-])",
        r"\b(?:login \S+\s+password|requirepass|masterauth|ConvertTo-SecureString|password for \S+:) +",
        r"\bnet user \S+ +(?!/)",
        r"^\| *password *\| *(?=[^\s|]+ *\| *$)",
        r"\b(?:(?-i:IDENTIFIED)|(?:user|to) +\S+ +identified) +(?:with +\w+ +)?(?:by(?: +password)?|as) +",
        r"\b(?:my|our|the|whose) (?:\w+ )?pass(?:word|phrase) (?:for \S+ )?is:? +(?=\S*\d|[\\\"'`])",
        _after(r"mysql\w*|mariadb[\w-]*|7za?", '(?-i:-p)(?![\\s"\']|\\\\+")'),
        _after(r"mysql\w*|mariadb[\w-]*|7za?", rf"(?-i:-p)(?={QUOTE}[^\s,\]])"),
        _after("mysqladmin", "password +"),
        _after(
            r"sshpass|mongo(?:sh|dump|restore|export|import)?|cqlsh|useradd|\w+\W+login", f"(?-i:-p){_GAP}"
        ),
        _after("redis-cli|valkey-cli", f"(?:-a|auth){_GAP}"),
        _after("ssh-keygen", f"(?-i:-[NP]){_GAP}"),
        _after("smbclient", r"-U ?[^\s%]+%"),
        _after("sqlcmd|bcp|(?:un)?zip|mosquitto_[ps]ub", f"(?-i:-P){_GAP}"),
        _after(r"ldap\w+", f"(?-i:-w){_GAP}"),
        _after("curl", rf"(?:-u|--(?:proxy-)?user)(?:{_GAP}|=)?(?:{QUOTE})?[^\s:\"']*:"),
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
        rf"\b(?:define|(?:set|put|get|add)\w*|env|header)\(\s?{QUOTE}{NAME}{QUOTE},\s*+",
        rf"\[\s?{QUOTE}(?P<name>(?-i:[A-Z])[\w-]{{0,60}}+){QUOTE},\s*+(?={_STRING}\s?\])",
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
        rf"<{NAME}[^<>]{{0,100}}>(?P<value>[^<>\n]+)</",
        r"^[\w.*-]+:(?:\d{4,5}|\*):[\w*-]+:[\w.@-]+:(?P<value>\S+) *$",
        rf"{NAME}:[ \t]*[|>][+-]?[ \t]*\n(?P<indent>[ \t]+)(?P<value>.*(?:\n(?P=indent).*)*)",
        rf"{QUOTE}{NAME}{QUOTE}: ?"
        rf"(?P<value>\[\s*{QUOTE}[^\[\]]*\]|\{{(?![^{{}}]*type)\s*{QUOTE}[^{{}}]*\}})",
        r"\binsert +into\b[^();]{1,100}"
        r"\([^()]{0,500}?\b(?P<name>\w*(?:passw|secret|token|api_key)\w*)[^()]*\)"
        r"\s*values\s*(?P<value>\((?=[^)]*')(?:'[^'\n]*'|[^;\n\"])*)",
    )
]


def by_place(text: str, lines: str) -> Iterator[tuple[int, int]]:
    """The start and end of each secret. `lines` is the text with real line ends for its escaped ones."""
    for pattern in (*_BEFORE_ANY_WORD, *_BEFORE_A_STRING):
        for found in pattern.finditer(lines):
            if kind_of(_name_at(found)) == "ordinary":
                continue
            if quoted := QUOTED.match(text, found.end()):
                yield from _if_secret(found, quoted, "value")
            elif pattern in _BEFORE_ANY_WORD:
                yield from _if_secret(found, WORD.match(lines, found.end()), 0)
    for pattern in _AROUND_A_VALUE:
        for found in pattern.finditer(lines):
            yield from _if_secret(found, found, "value")


def _if_secret(
    place: re.Match[str], value: re.Match[str] | None, group: str | int
) -> Iterator[tuple[int, int]]:
    """Yield the span of a group of `value`, if that is a secret under the name in `place`."""
    if value and is_secret(_name_at(place), value[group]):
        yield value.span(group)


def _name_at(place: re.Match[str]) -> str:
    return place.groupdict().get("name", "password")
