"""Counts over time: what changed, a yardstick where capacity is unknown, and totals."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd

from skytally.imagery.dates import moment
from skytally.zones.coverage import FULL

LEAST_DATES_FOR_CAPACITY = 3
CAPACITY_QUANTILE = 0.95

_FIGURES = ["count", "count_low", "count_high"]


class Totals(NamedTuple):
    """Vehicles over all zones, by date.

    Attributes:
        table: A row per date: `date`, `count`, `count_low`, `count_high`, `change`, `zones`, and
            `index`, which is 100 on the first date.
        method: One sentence on which zones are in it.
    """

    table: pd.DataFrame
    method: str


def observations(table: pd.DataFrame) -> pd.DataFrame:
    """The rows of `count`'s table that form series, oldest first, with their `time`.

    These are the dated rows that saw a whole zone. Where several scenes of one date did, as tiles
    that overlap do, the finest stands for all.
    """
    rows = table[table["date"].notna() & table["count"].notna() & (table["coverage"] >= FULL)]
    times = {date: moment(date) for date in rows["date"].unique()}
    rows = rows.assign(time=pd.to_datetime(rows["date"].map(times), utc=True))
    rows = rows.sort_values(["time", "gsd_m", "scene"], kind="stable")
    return rows.drop_duplicates(["zone", "date"])


def with_series(table: pd.DataFrame) -> pd.DataFrame:
    """`count`'s table with columns that compare dates, if any zone was counted on two.

    `previous_date` and `count_change` refer to the zone's last observation. `change` is `up` or
    `down` only if the two intervals do not meet. A lot of unknown capacity that was seen on three
    dates gets a `capacity_estimate`, and an `occupancy_estimate` against that.
    """
    counted = table.dropna(subset=["date", "count"]).drop_duplicates(["zone", "date"])
    if not counted["zone"].duplicated().any():
        return table
    rows = observations(table)
    zones = rows.groupby("zone")
    before = zones[["date", *_FIGURES]].shift()
    added = {
        "previous_date": before["date"],
        "count_change": (rows["count"] - before["count"]).astype("Int64"),
        "change": _change(rows, before),
    }
    unknown = table["capacity"].isna() & (table["length_m"].isna() if "length_m" in table else True)
    highest = zones["count"].quantile(CAPACITY_QUANTILE, interpolation="higher")
    highest = highest[(zones.size() >= LEAST_DATES_FOR_CAPACITY) & (highest > 0)]
    estimate = table["zone"].map(highest.astype(float)).astype(float).where(unknown)
    if estimate.notna().any():
        occupancy = (table["count"].astype(float) / estimate).where(table["coverage"] >= FULL)
        added.update(
            capacity_estimate=estimate.astype("Int64"), occupancy_estimate=occupancy.round(6)
        )
    return table.assign(**added).fillna({"change": ""})


def totals(table: pd.DataFrame) -> Totals | None:
    """Totals that compare like with like; None unless two dates have a zone in common.

    `count` and its interval are summed over the zones seen on every date, and are empty if there
    are none. `index` sets each date against the earlier counts of the zones that it saw. Where
    sites share no date, dates become months or years.
    """
    rows = _by_capture(observations(table))
    if not rows["zone"].duplicated().any():
        return None
    period, rows = _joinable(rows)
    dates = rows["date"].unique()
    panel = rows[rows["zone"].map(rows["zone"].value_counts()) == len(dates)]
    sums = panel.groupby("date")[_FIGURES].sum(min_count=1).reindex(dates).round().astype("Int64")
    result = sums.assign(change=_change(sums, sums.shift()), zones=panel["zone"].nunique())
    result = result.assign(index=_chained(rows).round(1)).rename_axis("date").reset_index()
    kept, of = panel["zone"].nunique(), table["zone"].nunique()
    when = "on every date" if period == "date" else f"in every {period}"
    indexed = rows["zone"][rows["date"].isin(result["date"][result["index"].notna()])].nunique()
    method = (
        f"Totals are over the {kept:,} of {of:,} zones that were seen whole {when}."
        if kept
        else f"No zone was seen whole {when}, so there is no total: the index compares "
        f"{indexed:,} of {of:,} zones with their own earlier counts."
    )
    return Totals(result, method)


def _joinable(rows: pd.DataFrame) -> tuple[str, pd.DataFrame]:
    """The shortest period by which every site is linked to the first, and a row for each zone in
    each such period: the mean, where it has several."""
    for period, length in (("date", None), ("month", 7), ("year", 4)):
        coarse = rows.assign(date=rows["date"].str[:length])
        coarse = coarse.groupby(["date", "zone"], sort=False)[_FIGURES].mean().reset_index()
        if _is_linked(coarse) and coarse["zone"].duplicated().any():
            return period, coarse
    return "date", rows


def _is_linked(rows: pd.DataFrame) -> bool:
    """Whether each date but the first saw a zone that an earlier one did."""
    return bool((~rows["zone"].duplicated().groupby(rows["date"]).any()).sum() == 1)


def _by_capture(rows: pd.DataFrame) -> pd.DataFrame:
    """The scenes of one pass are seconds or minutes apart. Date them all by the first."""
    timed = rows["date"].str.len() > len("2020-01-01")
    follows = (
        timed & timed.shift(fill_value=False) & (rows["time"].diff() < pd.Timedelta(minutes=10))
    )
    first = rows["date"].where(~follows).ffill()
    return rows.assign(date=first).drop_duplicates(["zone", "date"])


def _chained(rows: pd.DataFrame) -> pd.Series:
    """100 on the first date, then scaled by how the zones seen before have changed since."""
    zone, names = rows["zone"].factorize()
    count = rows["count"].to_numpy(float)
    counts_so_far, indexes_so_far = np.zeros(len(names)), np.zeros(len(names))
    index: dict[str, float] = {}
    positions = rows.groupby("date").indices
    for date in rows["date"].unique():
        own = positions[date]
        known = indexes_so_far[zone[own]] > 0
        then = zone[own][known]
        expected = (counts_so_far[then] / indexes_so_far[then]).sum()
        level = count[own][known].sum() / expected if expected else np.nan
        index[date] = level if indexes_so_far.any() or not count[own].any() else 100.0
        if index[date] > 0:
            counts_so_far[zone[own]] += count[own]
            indexes_so_far[zone[own]] += index[date]
    return pd.Series(index)


def _change(now: pd.DataFrame, before: pd.DataFrame) -> pd.Series:
    low, high, was_low, was_high = (
        frame[end].astype(float) for frame in (now, before) for end in ("count_low", "count_high")
    )
    return pd.Series(
        np.select([low > was_high, high < was_low], ["up", "down"], ""), now.index, "str"
    )
