"""Which argument values may be remembered beyond a session: as text, as a digest, or not at all."""

from mcp_specproxy.predict.patterns.knowledge import MAX_LITERAL_CHARS
from mcp_specproxy.predict.patterns.text import name_words
from mcp_specproxy.redaction import default_redactor
from mcp_specproxy.redaction.names import kind_of, looks_random

# A page size or a limit has no more digits. A year, a postcode or a phone number has.
MAX_PLAIN_DIGITS = 3
MIN_RANDOM_CHARS = 20

# Values under these names give access, though the redactor leaves them alone.
_SENSITIVE_NAMES = frozenset({"otp", "ssn", "header", "env"})
# Words of formats and tools, which say nothing of a user.
_COMMON_WORDS = frozenset(
    name_words(
        "true false null none all default auto asc desc open closed json text html markdown "
        "id name type kind key value object property field equals contains ascending descending "
        "main master head origin readme md src test doc "
        "public dbo table view select from where limit order by count distinct as and or not"
    )
)


def is_storable_value(parameter: str, text: str) -> bool:
    """Whether an argument is short enough to remember, and looks like no secret by its name or its text."""
    return (
        len(text) <= MAX_LITERAL_CHARS
        and kind_of(parameter) == "ordinary"
        and _SENSITIVE_NAMES.isdisjoint(name_words(parameter))
        and not looks_random(text, MIN_RANDOM_CHARS)
        and default_redactor()(text) == text
    )


def is_impersonal(text: str, server_words: frozenset[str]) -> bool:
    """Whether a value tells nothing of anyone: it has only the server's own words, and a small number."""
    words = {word for word in name_words(text) if not word.isdecimal()}
    has_few_digits = sum(map(str.isdecimal, text)) <= MAX_PLAIN_DIGITS
    return has_few_digits and words - _COMMON_WORDS <= server_words
