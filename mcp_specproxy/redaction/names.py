"""Whether a value is a secret, judged by the name that it is given under."""

import re
from functools import lru_cache
from typing import Literal, TypeAlias

REDACTED = "[redacted]"
# A password may be any text. A key or a token is made by a machine, and is never shorter than this.
MIN_KEY_CHARS = 6

Kind: TypeAlias = Literal["password", "key", "doubtful", "ordinary"]
"""What a name says of its value. Under a doubtful one, such as `stripe_key`, a secret looks random."""

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_PASSWORD = re.compile(r"\w*(passw(or)?d|passphrase|passcode)s?|mnemonic")
_SHORT_FOR_PASSWORD = re.compile(r"(db|my|mysql|pg|root|admin|smtp|user|key|store|require)?(pass|pwd?)")
_KEY = re.compile(
    r"\w*(secret|(api|access|private|secret|account|app|license|master|signing|encryption)key)s?|\w*token"
    r"|credentials?|creds|authorization|cookie|bearer|psk"
)
_DOUBTFUL = frozenset(
    {"key", "keys", "tokens", "auth", "salt", "pepper", "pat", "jwt", "cookies", "hmac", "pin"}
)
# Words before `key` that make it a secret.
_SECRET_KEYS = re.compile(
    r"api|access|private|priv|secret|signing|account|encryption|enc|master|app|auth|license|shared|ssh|deploy"
    r"|subscription|service|client|consumer|session|hmac|jwt|role|admin"
)
# Words before `key`, `token` or `pass` that make it none. A paging token is an argument of the next call.
_ORDINARY_SORTS = re.compile(
    r"page|next|prev|previous|continuation|cursor|sync|resume|progress|start|end|stop|cancel(lation)?|max|min"
    r"|[be]os|pad|unk|sep|cls|mask|public|pub|publishable|primary|foreign|sort|partition|range|hash|row|cache"
    r"|lookup|object|idempotency|routing|issue|project|parent|space|item|translation|meta|short(cut)?"
    r"|first|second|last|single|two|multi|render|must|should|tests?"
)
# After a secret's word, these make the name one of a fact about the secret: `TOKEN_URL`, `password_length`.
_FACTS = re.compile(
    r"(id|name|type|kind|file|filename|path|dir|url|uri|endpoint|host|port|domain|arn|ref|env|var|variable"
    r"|sock|len|length|size|count|limit|usage|used|budget|rate|min|max|index|ttl|timeout|lifetime|age|at"
    r"|expir\w+|second|minute|hour|day|header|field|param|parameter|column|label|prefix|suffix|pattern|regex"
    r"|re|format|algorithm|alg|method|mode|scheme|policy|provider|backend|class|version|scope|issuer|source"
    r"|user|username|email|prompt|hint|help|message|error|placeholder|description|title|required|enabled"
    r"|validator|hasher|encoding|detail|status|location)s?"
)

_STANDS_FOR_A_VALUE = re.compile(
    r"(?i:true|false|null|none|nil|undefined|yes|no|on|off)|~|\*+|\.\.\.|…|\[redacted\].*"
    r"|(Bearer |Basic |[Tt]oken )?(\$\{[^-]*\}|\$?\{\{.*|\$\([\w./ -]+\)?|\$[A-Z_][A-Z_\d]*|\$env:\w+"
    r"|#?\{[\w.()]*\}|%[A-Z_]+%|%s|%\(\w+\)s|<[\w -]+>|\$\d|\?|\[redacted\])?"
)
_PATH = re.compile(r"(~|\.\.?|/Users|/home)/.*|(/[a-z._][a-z\d._-]*)+/?")
_LETTERS_AND_DIGITS = re.compile(r"[A-Za-z0-9]+")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


@lru_cache(4096)
def kind_of(name: str) -> Kind:
    """What a name such as `DB_PASS`, `apiKey` or `--token` says of its value."""
    words = [word.lower() for word in _WORD.findall(name)]
    for index in reversed(range(len(words))):
        if _FACTS.fullmatch(words[index]) and words[-1] != "value":
            return "ordinary"
        before = words[index - 1] if index else ""
        if kind := _kind_of_word(words[index], before, is_variable=name.isupper()):
            is_last = index == len(words) - 1
            # `GITHUB_TOKEN_CI` is a token, but `token_stream` is none.
            is_qualified = index > 0 and (name.isupper() or words[index] == "key")
            holds = is_last or is_qualified or _PASSWORD.fullmatch(words[index])
            return kind if holds or kind == "ordinary" else "doubtful"
    return "ordinary"


def _kind_of_word(word: str, before: str, *, is_variable: bool) -> Kind | None:
    if _PASSWORD.fullmatch(word):
        return "password"
    kind: Kind
    if _SHORT_FOR_PASSWORD.fullmatch(word):
        kind = "password"
    elif _KEY.fullmatch(word) or (word in ("key", "keys") and _SECRET_KEYS.fullmatch(before)):
        kind = "key"
    elif word in _DOUBTFUL:
        kind = "key" if is_variable and before else "doubtful"
    else:
        return None
    if word not in ("key", "token", "tokens", "pass") or not _ORDINARY_SORTS.fullmatch(before):
        return kind
    # `TEST_KEY` and `NEXT_TOKEN` in an environment may be secrets after all.
    return "doubtful" if is_variable and before not in ("public", "pub") else "ordinary"


def is_secret(name: str, value: str) -> bool:
    """Whether this literal text, given under this name, is a secret."""
    kind = kind_of(name)
    if kind == "ordinary" or _STANDS_FOR_A_VALUE.fullmatch(value):
        return False
    if _PATH.fullmatch(value) or (name == "PWD" and value.startswith("/")):
        return False
    if kind == "password":
        return True
    if name.lower().endswith("pin"):
        # Others are the pins of a chip, and of a package's version.
        return re.fullmatch(r"\d{4,8}", value) is not None
    if kind == "key":
        return len(value) >= MIN_KEY_CHARS or (name.isupper() and len(value) > 2 and not value.isdecimal())
    if name in ("key", "Key", "keys"):
        # Most are the names of records and files.
        return "." not in value and looks_random(value, 20)
    return " " not in value and (looks_random(value, 8) or _UUID.fullmatch(value) is not None)


def looks_random(text: str, length: int) -> bool:
    """Whether a text has a run of at least this length in which letters and digits are mixed."""
    runs = _LETTERS_AND_DIGITS.findall(text)
    return any(len(run) >= length and not run.isalpha() and not run.isdecimal() for run in runs)
