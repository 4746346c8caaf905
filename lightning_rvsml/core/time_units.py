"""Units of time, from a column's name or from the size of its numbers."""

import re

_SECOND = r"(s|sec|second)s?"
_UNITS = {
    rf"(n|nano){_SECOND}|nanos": 1e-9,
    rf"([uµμ]|micro){_SECOND}|micros": 1e-6,
    rf"(m|milli){_SECOND}|millis": 1e-3,
    r"s|secs?|seconds?|sek(unden?)?": 1.0,
    r"mins?|minute[sn]?": 60.0,
    r"h|hrs?|hours?": 3600.0,
    r"days": 86400.0,
}
_UNIT = "|".join(_UNITS)
_BEFORE_A_UNIT = r"(?:time(?:stamp)?|start|stop|end|duration|elapsed)(?=\w\w)"


def seconds_per_unit(name: str) -> float | None:
    """Return the length in seconds of the unit that a name states, or None if it states none.

    Examples:
        >>> [seconds_per_unit(name) for name in ("Time (ms)", "t_min", "timestamps")]
        [0.001, 60.0, None]
    """
    name = re.sub(r"(milli|micro|nano)[\s_-](?=s)", r"\1", name[:100], flags=re.IGNORECASE)
    # "100 ns" is a multiple of a unit, and "mm:ss" is a format.
    if re.search(rf"\d ?({_UNIT})\b|\w:\w+[)\]]", name, re.IGNORECASE):
        return None
    stated = {_seconds(word) for word in _words(name)} - {None}
    return stated.pop() if len(stated) == 1 else None


def unix_unit(time: float) -> float | None:
    """Return the unit, in seconds, in which a number is a Unix time from 2001 to 2096, if any."""
    return next((unit for unit in (1.0, 1e-3, 1e-6, 1e-9) if 1e9 <= time * unit < 4e9), None)


def _words(name: str) -> list[str]:
    """Split a name at signs and where a capital starts a word. A unit such as "mS" stays whole."""
    words = []
    for word in re.findall(r"[^\W\d_]+", name):
        words += [word] if _seconds(word) else re.split(r"(?<=[a-z])(?=[A-Z])", word)
    return words


def _seconds(word: str) -> float | None:
    for unit, seconds in _UNITS.items():
        if re.fullmatch(f"({_BEFORE_A_UNIT})?({unit})", word, re.IGNORECASE):
            return seconds
    return None
