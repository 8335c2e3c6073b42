"""Counts over time: what changed, a yardstick where capacity is unknown, and totals."""

from __future__ import annotations

import warnings
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd

from skytally.errors import DataWarning
from skytally.imagery.dates import middle_of_date
from skytally.zones.table import FULL_COVERAGE

LEAST_DATES_FOR_CAPACITY = 3
CAPACITY_QUANTILE = 0.95

_SAME_PIXEL_SIZE = 1.05
_AGREEING_SHARE = 0.1
"""How far a count with no interval is taken to be from the truth."""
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


def add_series(
    table: pd.DataFrame, colour_scenes: Collection[str] = ()
) -> tuple[pd.DataFrame, Totals | None]:
    """Give `count`'s table the columns that compare dates, if any zone was counted on two, and
    the totals.

    `previous_date` and `count_change` refer to the zone's last observation. `change` is `up` or
    `down` only if the two intervals do not meet. A lot of unknown capacity that was seen on three
    dates gets a `capacity_estimate`, and an `occupancy_estimate` against that.
    """
    counted = table.dropna(subset=["date", "count"]).drop_duplicates(["zone", "date"])
    if not counted["zone"].duplicated().any():
        return table, None
    rows = _choose_observations(table, colour_scenes)
    zones = rows.groupby("zone")
    before = zones[["date", *_FIGURES]].shift()
    added = {
        "previous_date": before["date"],
        "count_change": (rows["count"] - before["count"]).astype("Int64"),
        "change": _describe_change(rows, before),
    }
    unknown = table["capacity"].isna() & (table["length_m"].isna() if "length_m" in table else True)
    highest = zones["count"].quantile(CAPACITY_QUANTILE, interpolation="higher")
    highest = highest[(zones.size() >= LEAST_DATES_FOR_CAPACITY) & (highest > 0)]
    estimate = table["zone"].map(highest.astype(float)).astype(float).where(unknown)
    if estimate.notna().any():
        occupancy = (table["count"].astype(float) / estimate).where(
            table["coverage"] >= FULL_COVERAGE
        )
        added.update(
            capacity_estimate=estimate.astype("Int64"), occupancy_estimate=occupancy.round(6)
        )
    return table.assign(**added).fillna({"change": ""}), _sum_totals(rows, table["zone"].nunique())


def _choose_observations(table: pd.DataFrame, colour_scenes: Collection[str]) -> pd.DataFrame:
    """The rows that form series, oldest first, with their `time`: one for each zone and date.

    These are the dated rows that saw a whole zone. Of several scenes of one date, the finest
    stand for all, and of those the ones in colour. If these disagree, the date has no observation.
    """
    rows = table[table["date"].notna() & table["count"].notna()]
    rows = rows[rows["coverage"] >= FULL_COVERAGE]
    keys = ["zone", "date"]
    if rows.duplicated(keys).any():
        rows = rows[
            rows["gsd_m"] <= _SAME_PIXEL_SIZE * rows.groupby(keys)["gsd_m"].transform("min")
        ]
        rows = rows.assign(colour=rows["scene"].isin(colour_scenes))
        rows = rows[rows["colour"] == rows.groupby(keys)["colour"].transform("max")]
        slack = rows["count"] * _AGREEING_SHARE + 1
        ends = rows.assign(
            low=rows["count_low"].astype(float).fillna(rows["count"] - slack),
            high=rows["count_high"].astype(float).fillna(rows["count"] + slack),
        ).groupby(keys)
        disputed = ends["low"].transform("max") > ends["high"].transform("min")
        if disputed.any():
            zone, date = rows.loc[disputed, keys].iloc[0]
            warnings.warn(
                f"Scenes of one date disagree, as on the zone {zone!r} in {date}. Such counts are "
                "left out of changes and totals. Keep one scene, or date each more exactly.",
                DataWarning,
                stacklevel=4,
            )
        # Of counts that agree, the highest: a detector misses more often than it invents.
        rows = rows[~disputed].sort_values(_FIGURES, ascending=False).drop_duplicates(keys)
    times = {date: middle_of_date(date) for date in rows["date"].unique()}
    rows = rows.assign(time=pd.to_datetime(rows["date"].map(times), utc=True))
    return rows.sort_values(["time", "gsd_m"], kind="stable")


def _sum_totals(observations: pd.DataFrame, of: int) -> Totals | None:
    """Totals that compare like with like; None unless two dates share one of the `of` zones.

    `count` and its interval are summed over the zones seen on every date, and are empty if there
    are none. `index` sets each date against the earlier counts of the zones that it saw. Where
    sites share no date, dates become months or years.
    """
    rows = _date_by_pass(observations)
    if not rows["zone"].duplicated().any():
        return None
    period, rows = _group_by_period(rows)
    dates = rows["date"].unique()
    panel = rows[rows["zone"].map(rows["zone"].value_counts()) == len(dates)]
    sums = panel.groupby("date")[_FIGURES].sum(min_count=1).reindex(dates).round().astype("Int64")
    result = sums.assign(change=_describe_change(sums, sums.shift()), zones=panel["zone"].nunique())
    result = result.assign(index=_chain_index(rows).round(1)).rename_axis("date").reset_index()
    kept = panel["zone"].nunique()
    when = "on every date" if period == "date" else f"in every {period}"
    indexed = rows["zone"][rows["date"].isin(result["date"][result["index"].notna()])].nunique()
    method = (
        f"Totals are over the {kept:,} of {of:,} zones that were seen whole {when}."
        if kept
        else f"No zone was seen whole {when}, so there is no total: the index compares "
        f"{indexed:,} of {of:,} zones with their own earlier counts."
    )
    return Totals(result, method)


def _group_by_period(rows: pd.DataFrame) -> tuple[str, pd.DataFrame]:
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


def _date_by_pass(rows: pd.DataFrame) -> pd.DataFrame:
    """The scenes of one pass are seconds or minutes apart. Date them all by the first."""
    timed = rows["date"].str.len() > len("2020-01-01")
    follows = (
        timed & timed.shift(fill_value=False) & (rows["time"].diff() < pd.Timedelta(minutes=10))
    )
    first = rows["date"].where(~follows).ffill()
    return rows.assign(date=first).drop_duplicates(["zone", "date"])


def _chain_index(rows: pd.DataFrame) -> pd.Series:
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


def _describe_change(now: pd.DataFrame, before: pd.DataFrame) -> pd.Series:
    low, high, was_low, was_high = (
        frame[end].astype(float) for frame in (now, before) for end in ("count_low", "count_high")
    )
    return pd.Series(
        np.select([low > was_high, high < was_low], ["up", "down"], ""), now.index, "str"
    )
