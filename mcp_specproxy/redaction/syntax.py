"""Patterns for names and values in any language.

A quote may have backslashes before it, since the text may be inside a JSON string, once or more.
"""

import re

QUOTE = r"""\\{0,15}+["']"""
NAME = r"(?<![\w.-])(?P<name>[\w.-]{1,100}+)"

QUOTED = re.compile(
    r"""
    [bfrL]? (?P<quote> \"\"\" | \'\'\' | \\*+["'`] )
    # In `input("Password: ")`, the quote after the colon opens no string.
    (?! (?: , | \) [);,:]? ) (?: \s | \\+[nr] | $ ) | \)\.[a-z]{3} | \)\) )
    (?P<value> .*? )
    # SQL doubles a quote inside a string. A string that is cut off ends with the text.
    (?: (?<!\\) (?<!\w'(?=')) (?P=quote) (?!'\w) | \Z )
    """,
    re.VERBOSE,
)
WORD = re.compile(
    r"""
    (?: (?: Basic | Bearer | [Tt]oken | Digest | ApiKey ) [ ]+ )?
    (?> [^\s"'`\\]++ | \\++(?!["']) | ["'`](?=\w) )++
    """,
    re.VERBOSE,
)
