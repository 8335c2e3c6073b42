"""Capture dates as ISO 8601 text, as precise as is known: `2018`, `2018-06`, a day, or a time.
A survey that crosses New Year has its first and last month: `2015-11/2016-04`."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from itertools import takewhile
from typing import NamedTuple

from skytally.errors import DataWarning, InputError

_MONTHS = (
    "jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    "|sep(?:t(?:ember)?)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?"
)
_PARTS = {
    "Y": r"(?P<year>19[5-9]\d|20\d\d)",
    "MON": rf"(?<![a-z])(?P<month>{_MONTHS})(?![a-z])",
    "DAY": r"(?P<day>\d\d?)(?:st|nd|rd|th)?",
    "SEP": r"(?P<sep>[-_./: ])",
    "GAP": r"[-_., ]{0,2}",
    "TIME": r"(?:(?:[T_ -](?!\d{8}))?(?P<hour>[01]\d|2[0-3])(?P<colon>[-:._h]?)(?P<minute>[0-5]\d)"
    r"(?:(?P=colon)(?P<second>[0-5]\d)(?:\.\d+|\d{1,3})?)?"
    r"(?P<offset>Z(?![a-z])|(?<=:\d\d)[+-]\d\d:?\d\d)?)?",
}
_SPELLINGS = [
    re.compile(rf"(?<!\d){spelling.format(**_PARTS)}(?!\d)", re.IGNORECASE)
    for spelling in (
        # Maxar's, in UTC: 18APR21103045
        r"(?P<short_year>\d\d){MON}(?P<day>\d\d)(?P<hour>\d\d)(?P<minute>\d\d)(?P<second>\d\d)",
        r"{Y}{SEP}(?P<month>\d\d)(?P=sep)(?P<day>\d\d){TIME}",
        r"{Y}(?P<sep>[-./])(?P<month>\d\d?)(?P=sep)(?P<day>\d\d?){TIME}",
        r"{Y}(?P<month>\d\d)(?P<day>\d\d){TIME}",
        r"(?P<first>\d\d){SEP}(?P<other>\d\d)(?P=sep){Y}",
        r"(?P<first>\d\d?)(?P<sep>[-./])(?P<other>\d\d?)(?P=sep){Y}",
        r"(?P<first>\d\d)(?P<other>\d\d){Y}",
        r"{Y}{GAP}{MON}{GAP}{DAY}",
        r"{MON}{GAP}{DAY}[-_., ]+{Y}",
        r"{DAY}(?!_){GAP}{MON}{GAP}{Y}",
        r"{MON}{GAP}{Y}",
        r"{Y}{GAP}{MON}",
        r"{Y}-(?P<month>\d\d)",
    )
]
_YEAR = re.compile(r"(?<!\d)(?<!\d\.)(?<!\d{3}[-_x])(199\d|20\d\d)(?![a-z\d]|[-_]\d{3})", re.I)
_COUNTERS = re.compile(
    r"(?<![a-z\d])(?:(?:img|dsc[a-z]?|dji|frame|tile|chip|patch|row|col)[-_ \d]*|[prcxy])\d{4}"
    r"|\d+x\d+",
    re.I,
)
_FOLDER_WORDS = re.compile(
    r"naip|ortho(photo)?s?|image(s|ry)|scenes?|aerial|satellite|survey|flight|year|date|masks?",
    re.I,
)
_SPAN = re.compile("/".join([r"(19|20)\d\d-(0[1-9]|1[0-2])"] * 2))
_LONGEST_SURVEY_YEARS = 4
_NAIP = re.compile(r"(m_\d{7}_[ns][ew]_\d+_\w+?_\d{8})_\d{8}", re.I)  # then its processing date
_NAIP_COUNTY = re.compile(r"ortho\w*_\d-\d_\w+_[a-z]{2}\d{3}(?=_\d{4})", re.I)


def date_in_name(name: str) -> str | None:
    """The date in a file's name. Numbers that count frames or tiles are not taken for years."""
    rest, dates = _scan(_NAIP_COUNTY.sub("", _NAIP.sub(r"\1", name)))
    years = _YEAR.findall(_COUNTERS.sub("#", rest)) if not dates else []
    return _only(dates or [year for year in years if int(year) <= date.today().year], name)


def date_in_folders(folders: Sequence[str], shared: int = 0) -> str | None:
    """The date of folders that are named for nothing else: `2018`, `naip_2018`, `2018/06/12`.
    It must reach below the first `shared` ones."""
    kinds = [_FOLDER_WORDS.sub("", name).strip("-_ ") for name in folders]
    for start in reversed(range(len(folders))):
        is_tile = start > 0 and re.fullmatch(r"1\d|2[0-3]", folders[start - 1])  # zoom/x/y
        if is_tile or not (_YEAR.fullmatch(kinds[start]) or _scan(kinds[start])[0] == " "):
            continue
        below = list(takewhile(re.compile(r"\d\d").fullmatch, folders[start + 1 : start + 3]))
        if start + len(below) >= shared:
            return date_in_name("-".join([kinds[start], *below]))
    return None


def shared_folders(paths: Iterable[Sequence[str]]) -> list[str]:
    """The folders with which all the paths start."""
    levels = map(set, zip(*paths, strict=False))
    return [level.pop() for level in takewhile(lambda level: len(level) == 1, levels)]


def parse_date(text: str) -> str | None:
    """A metadata value as a date; None if it is none, or could be two."""
    text = text.strip()
    try:
        if re.match(r"\d{4}-\d\d-\d\d[T ]\d\d:", text, re.I):
            return datetime.fromisoformat(text.upper()).isoformat(timespec="seconds")
    except ValueError:
        pass
    is_whole = _YEAR.fullmatch(text) or _SPAN.fullmatch(text)
    return text if is_whole else _only(_scan(text)[1], text)


def common_date(dates: Sequence[str]) -> str | None:
    """The most precise date that holds for all: two days of one month give that month."""
    if len(set(dates)) == 1:
        return dates[0]
    return next((dates[0][:n] for n in (10, 7, 4) if len({one[:n] for one in dates}) == 1), None)


def date_of_survey(start: str, end: str) -> str | None:
    """The date of imagery that was taken between two others."""
    is_span = 0 < int(end[:4]) - int(start[:4]) <= _LONGEST_SURVEY_YEARS
    return f"{start[:7]}/{end[:7]}" if is_span else common_date([start, end])


def day_of(text: str | None) -> str:
    """A date without its time; nothing for none."""
    return (text or "").partition("T")[0]


def dates_agree(first: str | None, second: str | None) -> bool:
    """Whether both are known and can be one day, as `2018` and `2018-06-01` can."""
    if not first or not second:
        return False
    return Period.of(day_of(first)).overlaps(Period.of(day_of(second)))


class Period(NamedTuple):
    """From one moment to another, both included."""

    start: datetime
    end: datetime

    @classmethod
    def of(cls, text: str) -> Period:
        """A date, or a range of two with `/`, of which either may be `..` or nothing."""
        first, slash, last = (part.strip() for part in text.partition("/"))
        last = last if slash else first
        start = datetime.min.replace(tzinfo=UTC) if first in ("", "..") else _start_of_date(first)
        if last in ("", ".."):
            return cls(start, datetime.max.replace(tzinfo=UTC))
        end = _start_of_date(last)
        if days := {4: 366, 7: 31, 10: 1}.get(len(last)):  # to the start of the next such
            end = _start_of_date((end + timedelta(days)).isoformat()[: len(last)])
            end -= timedelta(microseconds=1)
        return cls(start, end)

    def overlaps(self, other: Period) -> bool:
        return self.start <= other.end and other.start <= self.end


def parse_period(dates: str) -> Period:
    """The value of `--dates`."""
    with suppress(ValueError, OverflowError):
        if (period := Period.of(dates)).start <= period.end:
            return period
    raise InputError(
        f"The dates {dates!r} are not understood. Write 2020, 2020-06-01 or 2018/2020-06."
    )


def middle_of_date(text: str) -> datetime:
    """The middle of a date, to order it by."""
    if "/" in text:
        start, end = Period.of(text)
        return start + (end - start) / 2
    middle = {4: {"month": 7, "day": 2}, 7: {"day": 15}, 10: {"hour": 12}}.get(len(text), {})
    return _start_of_date(text).replace(**middle)  # type: ignore[arg-type]


def _start_of_date(text: str) -> datetime:
    """A time without an offset is taken as UTC."""
    if not re.match(r"\d{4}($|-\d\d($|-))", text):  # Python also reads 20200601 and weeks
        raise ValueError(text)
    start = datetime.fromisoformat(text.upper() + "-01-01"[len(text) - 4 :])
    return start.astimezone(UTC) if start.tzinfo else start.replace(tzinfo=UTC)


def _scan(text: str) -> tuple[str, list[str]]:
    """The text without its dates, and every reading of them."""
    dates: list[str] = []

    def take(match: re.Match[str]) -> str:
        readings = list(_readings(match.groupdict()))
        dates.extend(readings)
        return " " if readings else match[0]

    for spelling in _SPELLINGS:
        text = spelling.sub(take, text)
    return text, dates


def _readings(parts: dict[str, str | None]) -> Iterator[str]:
    if first := parts.pop("first", None):
        yield from _readings({**parts, "day": first, "month": parts["other"]})
        yield from _readings({**parts, "day": parts["other"], "month": first})
        return
    if parts.get("short_year"):
        parts.update(year=f"20{parts['short_year']}", offset="Z")
    name = str(parts["month"]).lower()
    names = [spelling[:3] for spelling in _MONTHS.split("|")]
    month = int(name) if name.isdecimal() else names.index(name[:3]) + 1
    try:
        day = date(int(str(parts["year"])), month, int(parts.get("day") or 1))
        text = day.isoformat()[: 10 if parts.get("day") else 7]
        # Four bare digits after a date are as often a tile's number as a time.
        if parts.get("second") or parts.get("offset") or parts.get("colon") in (":", "h"):
            time = f"{parts['hour']}:{parts['minute']}:{parts['second'] or '00'}"
            text = datetime.fromisoformat(
                f"{text}T{time}{parts['offset'] or ''}".upper()
            ).isoformat()
    except ValueError:
        return
    if day.year <= date.today().year:
        yield text


def _only(dates: Sequence[str], text: str) -> str | None:
    finest = sorted(
        {one for one in dates if not any(d != one and d.startswith(one) for d in dates)}
    )
    if len({one[:10] for one in finest}) > 1:
        warnings.warn(
            f"{text} could be dated {' or '.join(finest)}, so it has no date. "
            "Write one date there, year first, such as 2020-03-04.",
            DataWarning,
            stacklevel=2,
        )
        return None
    return common_date(finest) if finest else None
