"""Evidence against a tool's `readOnlyHint`, from its other hints, its name and its description.

Words are never evidence that a tool is safe. A wrong doubt costs some speed and a missed one can lose a
message, so an unclear case is doubted. Only English is understood.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from mcp_specproxy.calls import JsonObject, as_object

# A tool list is read on the event loop. These bound the work for one tool.
MAX_DESCRIPTION_CHARS = 8000
MAX_PHRASE_CHARS = 400

DOUBTED = "its readOnlyHint is doubted"
"""How the reason for such a tool's mode begins."""


@dataclass(frozen=True, slots=True)
class Doubt:
    """Why a tool that claims to be read-only should not run ahead."""

    evidence: str
    """In words for the user."""
    writes: bool
    """Whether a call seems to have an effect. If not, its answer depends on the moment or on chance."""


def doubt_about(tool: JsonObject) -> Doubt | None:
    """The strongest evidence that a read has an effect, or tells the time; None if there is none."""
    if as_object(tool.get("annotations")).get("destructiveHint") is True:
        return Doubt("its hints also say that it is destructive", writes=True)
    arguments = as_object(as_object(tool.get("inputSchema")).get("properties"))
    for argument, schema in arguments.items():
        if as_object(schema).get("type") == "boolean" and _SWITCHES_EFFECT.match(_words(argument)):
            return Doubt(f'its argument "{_words(argument)}" suggests an effect', writes=True)
    takes_position = any(_POSITION.search(_words(argument)) for argument in arguments)
    description = str(tool.get("description") or "")[:MAX_DESCRIPTION_CHARS]
    return _doubt_from_text(_words(str(tool.get("name"))), description, takes_position)


@lru_cache(maxsize=1024)
def _doubt_from_text(name: str, description: str, takes_position: bool) -> Doubt | None:
    sentences = _sentences(description)
    if words := next(_effects_in_name(name, takes_position), None):
        return Doubt(f'"{words}" in its name suggests an effect', writes=True)
    if words := next(_effects_in_description(sentences, takes_position), None):
        return Doubt(f'its description states an effect: "{words}"', writes=True)
    if found := _MOMENTARY_NAME.search(name):
        return Doubt(f'"{found[0]}" in its name suggests an answer of the moment', writes=False)
    if found := _MOMENTARY_PURPOSE.match(sentences[0] if sentences else ""):
        return Doubt(f'its description suggests an answer of the moment: "{found[0]}"', writes=False)
    return None


def _any(words: str) -> str:
    """A pattern for any one of these words."""
    return rf"\b(?:{'|'.join(words.split())})\b"


# Names

_READS = (
    "get list read search find fetch query describe show view lookup look peek inspect browse retrieve check "
    "count preview explain validate estimate simulate compare analyze calculate is has can"
)
_VERBS = (
    "pop popleft [blr]{1,2}pop dequeue enqueue consume receive recv drain ack nack acknowledge advance take "
    "mark unmark dismiss acquire reserve allocate redeem mint increment incr decrement rotate renew create "
    "delete remove destroy purge clear flush reset insert send submit cancel subscribe unsubscribe register "
    "append modify replace toggle manage navigate grab pick shift add(?=.(?!numbers))"
)
_VERBS_OR_NOUNS = (
    "claim lease lock unlock poll pull push checkout assign archive update write set start stop restart "
    "publish upload move touch refresh edit close merge import trigger click"
)
_FIRST_VERB = re.compile(
    rf"(?P<read>{_any(_READS)})|(?P<verb>{_any(_VERBS)})|(?P<verb_or_noun>{_any(_VERBS_OR_NOUNS)})"
)
# What shows that the word before is a noun, as in `claim_get`, `lock_status` and `pull_request_read`.
_ABOUT_A_NOUN = re.compile(_any(f"{_READS} status info details? history summary stats results? requests?"))
_TAKES_A_PICTURE = re.compile(r"take (?:\w+ ){0,2}(?:screenshot|snapshot)")
_DELIVERIES = _any("messages? events? items? jobs? tasks? output lines notifications mails? emails? updates")
_USES_UP = re.compile(
    rf"\bnew {_DELIVERIES}|\bqueued? {_DELIVERIES}$|\b(?:read|from) queue$|\bmark (?:as )?(?:read|seen)\b"
    r"|\b(?:process|shell|bash|terminal) output\b|\b(?:one time|single use)\b|\bread once\b"
    r"|\b(?:new|generate|issue) (?:\w+ )?(?:token|key|code|nonce|session)$"
)
# With such an argument, the caller keeps its place and the server does not.
_POSITION = re.compile(r"\b(?:cursor|token|offset|page|after|since|from|date)$")
_SWITCHES_EFFECT = re.compile(r"(?:auto )?(?:mark(?: \w+)? (?:read|seen)|ack|acknowledge|consume|dequeue)\b")
_MOMENTARY_NAME = re.compile(
    _any("clock now uptime elapsed countdown random shuffle dice screenshot")
    + r"(?! (?:entries|settings|config|history)\b)"
    r"|(?:^|(?<=\bget )|\b(?:current|server|system|local|utc|unix|world|what|tell) )"
    r"(?:time|date|date ?time|timestamp|today)(?=$| (?:in|is|at|for|and|utc)\b)"
    r"|\b(?:wait|await|sleep)(?=$| (?:for|until|on)\b)|^(?:wait|await|watch|listen|tail|roll|flip)\b(?! list)"
    r"|\b(?:take|capture|browser|page|screen) snapshot\b|\bcapture screen\b"
    r"|(?:^|\b(?:get|new|generate) )(?:uuid|guid|nonce|otp|totp)\b|\b(?:new|generate) (?:id|password|image)\b"
)


def _words(name: str) -> str:
    """A name in any case style, as lower-case words with spaces between them."""
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", name[:MAX_PHRASE_CHARS])
    return " ".join(re.findall(r"[a-z]+", spaced.lower()))


def _effects_in_name(name: str, takes_position: bool) -> Iterator[str]:
    """The words of a name that suggest an effect. After the first verb, as in `get_claim`, all are nouns."""
    for part in re.split(r" (?:and|or|then) ", name):
        found = _FIRST_VERB.search(part)
        if found is None or found["read"] or _TAKES_A_PICTURE.match(part, found.start()):
            continue
        if found["verb"] or not _ABOUT_A_NOUN.search(part, found.end()):
            yield found[0]
    if takes_position:
        return
    if "next" in name.split():
        yield "next"
    if found := _USES_UP.search(name):
        yield found[0]


# Descriptions


def _forms(verbs: str) -> tuple[str, str, str]:
    """Patterns for these verbs in the imperative, in the third person, and as participles in -ing."""
    plain = verbs.split()
    third = [f"{verb}e?s".replace("ye?s", "(?:y|ie)s") for verb in plain]
    running = [f"{verb.removesuffix('e')}{verb[-1]}?ing" for verb in plain]
    return _any(verbs), _any(" ".join(third)), _any(" ".join(running))


_CONSUME, _CONSUMES, _CONSUMING = _forms(
    "consume pop dequeue drain ack acknowledge claim lease reserve acquire allocate advance increment "
    "decrement mark dismiss redeem burn"
)
_CHANGE, _CHANGES, _CHANGING = _forms(
    "create delete remove destroy erase purge clear flush discard reset lock unlock assign archive update "
    "move commit send start stop cancel invalidate revoke rotate renew register record write save insert "
    "bump flag hide modify append close trigger charge deduct expire empty notify"
)
_ADVERBS = r"(?:(?:also|then|now|always|first|thereby|thus|\w+ly) ){0,2}"
_OBJECT = _any("it them the a an each all any every its their your this these those one")
_THIS_CALL = (
    r"\b(?:it|this|(?:this|the|each|every|a) (?:\w+ )?(?:tool|call|read|fetch|request|operation|server)"
    r"|(?:calling|reading|fetching|retrieving|viewing|opening|polling|doing)(?: \w+){0,4}?)"
)
# A verb that opens a sentence is a noun if one of these follows: "Claims are listed", "Lock status".
_NOT_A_NOUN = (
    "(?= )(?! "
    + _any(r"is are of for by in on to from that with here matching status details? history info\w* types?")
    + ")"
)
_JOINED = rf"(?:,|\band|\bthen|\bbut) {_ADVERBS}"

# What the tool does, in any sentence.
_STATED = re.compile(
    rf"^{_ADVERBS}(?:{_CONSUME}|{_CONSUMES}|{_CHANGES}){_NOT_A_NOUN}"
    rf"|(?:{_THIS_CALL} {_ADVERBS}|, which {_ADVERBS})(?:{_CONSUMES}|{_CHANGES}){_NOT_A_NOUN}"
    rf"|(?:^|{_THIS_CALL} |\band )(?:will|may) {_ADVERBS}(?:{_CONSUME}|{_CHANGE})"
    rf"|{_JOINED}(?:{_CONSUMES}|{_CHANGES}) {_OBJECT}"
    rf"|(?:,|\bwhile|\band|\bthereby) {_ADVERBS}(?:{_CONSUMING}|{_CHANGING}) {_OBJECT}"
    rf"|\b(?:use|call) this (?:tool )?to {_CONSUME}"
    rf"|, {_CONSUMES}(?= \w)(?! (?:and|or)\b)"
    rf"|{_JOINED}(?:marks|deletes|removes|clears|resets|clearing|resetting|removing|deleting) (?=\w)"
    r"|(?:^|\band |\bit )(?:uses up|hands out|counts as an?)\b"
)
# An imperative states the tool's purpose only in the first sentence. Later it is advice to the model.
_PURPOSE = re.compile(
    rf"^{_ADVERBS}{_CHANGE}{_NOT_A_NOUN}|{_JOINED}(?:{_CONSUME}|{_CHANGE}) {_OBJECT}"
    rf"|^\w+,? (?:and|or) (?:{_CONSUME}|{_CONSUMES}|{_CHANGE}|{_CHANGES})"
)
# From here on a sentence tells of what somebody else does.
_ASIDE = re.compile(r"\b(?:you|can|how|who|that|before|whether|such as|e\.g)\b|\bto \w+(?:,| and| or)")
# What is made or removed is only a part of the answer.
_OF_THE_ANSWER = re.compile(
    r" ?(?:\w+ ){0,3}"
    + _any(
        "summary report chart diagram preview diff plan query search list table html markup tags ads clutter "
        "boilerplate whitespace duplicates formatting (?:get|http|api).request (?:the.)?(?:response|answer)"
    )
    + r"|.{0,40} (?:from|in) the (?:output|results?|response)\b"
)
_SEEN = _any("read seen viewed opened delivered processed handled consumed claimed taken used done")
_DELIVERED = _any(
    "read reading returned retrieved retrieval fetched fetching delivered delivery received viewed accessed "
    "access called calls?"
)
_PASSIVE = re.compile(
    rf"(?<!that )(?<!(?<!, )which )(?<!who )\b(?:is|are|will be|gets?|becomes?) {_ADVERBS}"
    rf"(?:(?P<used_up>{_any('consumed popped dequeued drained acked acknowledged claimed leased advanced')}"
    rf"|incremented|(?:marked|flagged|considered|counted|treated|set) (?:as |to )?{_SEEN})"
    + "|"
    + _any(
        "removed deleted destroyed erased purged cleared flushed emptied discarded reset locked reserved "
        "assigned archived moved committed created invalidated marked hidden invisible gone"
    )
    + ")"
)
# What ties a passive to the call, unlike "logs are deleted after 30 days".
_BY_THE_CALL = re.compile(
    rf"\b(?:once|after|when|as|upon|on|by|with) (?:\w+ ){{0,3}}{_DELIVERED}|\bafterwards?\b"
    r"|^(?:the |all |each )?(?:returned|retrieved|fetched|delivered|received|read)\b"
    r"|\bfrom the (?:\w+ )?(?:queue|inbox|mailbox|buffer|stream)\b|\b(?:to|for) (?:you|the caller)\b"
    r"|\b(?:is|are) then\b|\bother (?:consumers|workers|readers)\b"
    r"|\b(?:cursor|offset|pointer|position|counter|buffer) (?:is|will|gets)\b|\bif (?:it|one|none)\b"
)
_CONDITION = re.compile(
    rf"\b(?:if|whether|when|until|unless|where|how|(?<!, )which|what)\b(?! {_DELIVERED})[^,]*$"
)
_NEW_EACH_TIME = re.compile(
    r"\bsince (?:the |your |its |this |it |you )?(?:tool )?(?:was |were )?(?:last|previous|prior) "
    r"(?:call|read|check|poll|fetch|request|invocation|retriev|ask|look|time)\w*"
    r"|\b(?:cursor|offset|pointer|position|counter) (?:\w+ly )?(?:advances|moves|increments)\b"
    r"|\b(?:each|every|successive|subsequent|repeated) calls? (?:\w+ ){1,2}(?:the next|only new)"
    rf"|(?:{_DELIVERED}|handed out) (?:only|exactly|at most) once\b|\b(?:is|are|be) {_DELIVERED} once\b"
    r"|(?<!non-)\b(?:destructive read|is destructive)\b"
    rf"|\b(?:marks (?:\w+ ){{0,4}}|(?<!to )mark(?:ing)? (?:it|them) as |counts? as ){_SEEN}"
    rf"|\bsets (?:\w+ ){{1,3}}to {_SEEN}|\bsets the \W?{_SEEN}|\bread receipt is sent\b"
    r"|^(?:takes?|pulls?|receives?) (?:the next|one|up to|(?:\w+ ){1,3}(?:off|from) (?:\w+ ){1,2}queue)\b"
)
# Phrases that a harmless read seldom has, whatever the grammar around them.
_TELLTALES = re.compile(
    r"\bside.effects?\b(?! free)|\bself.destruct|\bused up\b|\bread receipts? (?:is|are|will)\b"
    r"|\b(?:gets?|sends?|triggers?) a read receipt|\b(?:only|at most) (?:be \w+ )?once\b|\bbe \w+ only once\b"
    r"|\bcounts? (?:against|towards?) (?!(?:\w+ ){0,3}rate)"
    rf"|\b(?:becomes?|turns?|setting(?: the)?|making (?:it|them)) \W?(?:{_SEEN}|invisible|unavailable)"
    r"|\b(?:status|state) (?:(?:then )?(?:changes|moves|switches)(?: from \w+)? to|becomes|will change)\b"
    r"|\b(?:and|then) (?:moves|steps|skips) (?:on|forward|ahead|to the next)\b"
)
# An effect that is stated as a denial.
_NOT_AGAIN = re.compile(
    rf"(?:\bnot|n't|\bnever|\bcannot) (?:be )?(?:{_DELIVERED}|shown|appear) (?:again|twice)\b"
    rf"|\b(?:once|after) {_DELIVERED},? (?:\w+ ){{1,4}}(?:disappears?|expires?|no longer)\b"
)
_GIVES_THE_NEXT = re.compile(rf"(?:\w+ ){{1,2}}the next (?:\w+ )?(?:{_DELIVERIES}|chunk|ticket|entry|line)")
# A denial runs to the end of its clause, or through a list: "does not mark, move or delete them".
_DENIAL = re.compile(
    r"(?:\b(?:not|never|without|no|nor|none|nothing|neither|cannot|unlike|instead of|rather than)|n't)\b"
    r"(?:(?! (?:and|but|then)\b)[^,])*(?:(?:, \w+(?: \w+){0,3}){0,5},? n?or [^,]*)?"
)
_MOMENTARY_PURPOSE = re.compile(
    r"(?:\w+ ){0,2}(?:the )?(?:current|present) (?:(?:local|utc|server|system|unix) ){0,2}"
    r"(?:time|date|datetime|timestamp|minute|hour)\b(?! (?:zone|entr|track|off|range|period|format))"
    r"|(?:\w+ ){1,2}(?:what time it is|the time(?=$| in\b| now\b| of day\b)|today's date)"
    r"|(?:\w+ ){0,3}(?:random|randomly)\b(?! (?:forest|access))|(?:\w+ ){1,3}at random\b"
    r"|(?:takes?|captures?) (?:\w+ ){0,3}screenshot|(?:waits?|blocks?|sleeps?) (?:for|until)\b"
)


def _sentences(description: str) -> list[str]:
    """The sentences, list items and bracketed remarks of a description, in lower case and without markup."""
    plain = re.sub(r"[*`\"]", "", description.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'"))
    # A line that was only wrapped goes on in lower case, and does not name an argument.
    unwrapped = re.sub(r"(?<=[\w,])\n[ \t]*(?=[a-z]+[ ,.])", " ", plain)
    parts = re.split(r"(?<!e\.g)[.!?](?:\s|$)|[;:()\n\N{EM DASH}]|\s-\s", unwrapped.lower())
    return [" ".join(part.split()).lstrip("- ")[:MAX_PHRASE_CHARS] for part in parts if part.strip()]


def _effects_in_description(sentences: list[str], takes_position: bool) -> Iterator[str]:
    """The phrases of a description that state an effect of the call."""
    for number, sentence in enumerate(sentences):
        affirmed = _DENIAL.sub("~", sentence)
        verbs = list(_STATED.finditer(affirmed))
        if number == 0:
            verbs += _PURPOSE.finditer(_ASIDE.split(affirmed)[0])
        phrases = [verb for verb in verbs if not _OF_THE_ANSWER.match(affirmed, verb.end())]
        phrases += [passive for passive in _PASSIVE.finditer(affirmed) if _is_done_by_the_call(passive)]
        phrases += [*_NEW_EACH_TIME.finditer(affirmed), *_TELLTALES.finditer(affirmed)]
        phrases += _NOT_AGAIN.finditer(sentence)
        yield from (phrase[0].strip(", ") for phrase in phrases)
    if takes_position or not sentences:
        return
    if found := _GIVES_THE_NEXT.match(sentences[0]):
        yield found[0]


def _is_done_by_the_call(passive: re.Match[str]) -> bool:
    """Whether a passive, such as "are removed", tells of an effect of the call itself."""
    sentence = passive.string
    if _CONDITION.search(sentence[: passive.start()]):
        return False
    return bool(passive["used_up"] or _BY_THE_CALL.search(sentence))
