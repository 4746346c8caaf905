"""What the name of a column says about it."""

import re

from lightning_rvsml.core.time_units import seconds_per_unit

_UNITS = r"s|(milli|micro|nano)?sec(ond)?s?|minutes|[muµμn]s(ec)?|millis|micros|nanos|min|h"
_QUALIFIER = (
    rf"{_UNITS}|in|of|day|date|stamp|fine|coarse|unix|posix|epoch|utc|gmt|iso|local|sys|system|host"
    r"|device|sensor|phone|rel|relative|abs|absolute|elapsed|since|start|log|logging|sample|frame"
    r"|packet|number|num|no|nr|n|id|count|cnt|index|idx|header|sub|level|bodyparts|individuals"
    r"|video|camera|cam|lsl"
)
_TIME = rf"(unix|date)?time(stamps?)?({_UNITS})?|zeit(stempel)?|temps|tiempo"
_SURE = (
    rf"\w*(time|stamps?|counter)(fine|coarse|step|point|utc|{_UNITS})?|{_TIME}|clock|epoch"
    r"|elapsed|date|datum|millis|micros|nanos|utc|unix"
)
_LIKELY = (
    r"(frame|sample|packet|row|tick|seq|sequence|scan|record)s?(number|num|no|nr|id|index|idx|count)?"
    r"|index|idx|t|ts|i|n|no|nr|count|cnt|coords|(milli|micro|nano)?sec(ond)?s?|minutes|ms|us|ns"
)
_TIMED = rf"t|ts|\w*(time|stamps?)(fine|utc)?|{_TIME}|clock|elapsed|date|datum|utc|unix"
_IDENTIFIER = (
    r"id|subject|participant|user|person|speaker|session|trial|take|rep|repetition|class|label"
    r"|target|activity"
)
_PERSON = (
    r"subject|subj|sub|participant|pid|speaker|spk|user|person|patient|volunteer|performer|actor"
    r"|signer|writer|athlete|individual|animal|proband|teilnehmer|sujet|sujeto"
    r"|player|driver|child|student|operator|wearer|mouse|rat"
)
_SESSION = r"session|sess|ses|day|date|visit|night|recording|sitzung|datum"
_NUMBERING = r"id|uid|uuid|identifier|no|nr|num|number|name|code|idx|index"


def names_the_time(name: str) -> bool:
    """Tell whether a name can only mean the time of a frame, such as "Timestamp (ms)"."""
    return _made_of(name, _TIME) and not re.search(r"\d\W*$", re.sub(r"[(\[].*", "", name))


def names_a_clock(name: str) -> bool:
    """Tell whether a name may be a clock's or a counter's. A "step counter" is a signal."""
    words = words_of(name)
    if words in (["step"], ["time", "step"]) or name.strip() == "#":
        return True
    unit = re.search(r"[(\[](.*)[)\]]", name)
    likely = _made_of(name, _LIKELY) and (
        not unit or re.fullmatch(rf"{_UNITS}|\W*|n|\d+", unit[1], re.I)
    )
    return bool(likely) or (any(re.fullmatch(_SURE, w) for w in words) and "step" not in words)


def names_a_time(name: str) -> bool:
    """Tell whether a clock's name, such as "t" or "millis", speaks of time and not of a count."""
    words = words_of(name)
    timed = seconds_per_unit(name) or any(re.fullmatch(_TIMED, word) for word in words)
    return bool(timed) and names_a_clock(name) and "step" not in words


def counted_in(name: str) -> str | None:
    """Return "frame" or "index" for a name that only numbers the frames, such as "frame_no"."""
    joined = "".join(words_of(name))
    if re.fullmatch(rf"(frame|sample)s?({_NUMBERING}|count|counter)?", joined):
        return "frame"
    return "index" if re.fullmatch(r"index|idx|row", joined) else None


def names_an_identifier(name: str) -> bool:
    """Tell whether a name, such as "take" or "subject", may tell sequences apart."""
    return any(re.fullmatch(_IDENTIFIER, word) for word in words_of(name))


def names_bookkeeping(name: str) -> bool:
    return (names_an_identifier(name) or names_a_clock(name)) and not re.search(r"\d", name)


def names_a_person(name: str, *, plural: bool = False) -> bool:
    """Tell whether a name, such as "subject" or "ParticipantID", says who was recorded.

    A `plural` is allowed for the name of an array. In a table, "users" is a count.
    """
    return _identifies(name, _PERSON, plural)


def names_a_session(name: str, *, plural: bool = False) -> bool:
    """Tell whether a name, such as "session" or "visit_no", says when something was recorded."""
    return _identifies(name, _SESSION, plural)


def _identifies(name: str, kind: str, plural: bool) -> bool:
    # A number or a unit makes it a measurement, as in "day3" or "user (%)".
    if re.search(r"[\d(\[%]", name):
        return False
    pattern = f"(id|test|study)?({kind}){{1,2}}({_NUMBERING})?" + "s?" * plural
    return bool(re.fullmatch(pattern, "".join(words_of(name))))


def _made_of(name: str, core: str) -> bool:
    words = words_of(name)
    known = all(re.fullmatch(f"{core}|{_QUALIFIER}", word) for word in words)
    return known and any(re.fullmatch(core, word) for word in words)


def words_of(name: str) -> list[str]:
    """Split a name into words in lower case, without a unit in brackets."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", re.sub(r"[(\[].*?[)\]]", " ", name[:100]))
    return re.findall(r"[^\W\d_]+", spaced.lower())
