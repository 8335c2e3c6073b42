import json
import math
import re
import statistics
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from skytally.api.evaluate_counts import evaluate_counts
from skytally.evaluation.count_metrics import score_counts
from skytally.evaluation.selection import choose_best, rank_correlation


@pytest.fixture
def scored(cli, tmp_path):
    def run(text, *flags):
        (tmp_path / "zones.csv").write_text(text, "utf-8")
        result = cli("evaluate", "counts", tmp_path / "zones.csv", "--json", *flags)
        result.json = json.loads(result.out, parse_constant=pytest.fail) if result.out else None
        return result

    return run


def test_the_published_counts_give_the_published_figures(shared, cli):
    figures = json.loads(
        cli("evaluate", "counts", shared / "data/published_counts.csv", "--json").out
    )
    wanted = {
        "mean_rel_error": -0.0404,
        "sd_rel_error": 0.0342,
        "mean_abs_rel_error": 0.0434,
        "global_rel_error": -0.0421,
        "mean_abs_count_error": 3.25,
        "leave_one_out_low": -0.0441,
        "leave_one_out_high": -0.0372,
        "interval_low": -0.0564,
        "interval_high": -0.0243,
        "mean_occupancy_error": -0.0214,
    }
    assert {key: round(figures[key], 4) for key in wanted} == wanted
    assert round(figures["mean_density_error"], 5) == 0.00072


def test_the_published_models_give_the_published_correlation(shared):
    paper = (shared / "papers/functional-evaluation.txt").read_text("utf-8")

    def column(start, end, number):
        table = paper.split(start)[1].split(end)[0]
        rows = [line.strip().split("\t") for line in table.splitlines() if "\t0." in line]
        return {re.sub("[-_]| .*", "", row[0]): float(row[number]) for row in rows}

    map50 = column("(I) our database", "(II) xView", 1)
    error = column("Table 3. Comparison", "fusion-based approach", 2)
    singles = sorted(set(map50) - {"YOLOv912"})
    found = rank_correlation([map50[m] for m in singles], [error[m] for m in singles])
    assert (found.models, round(found.rho, 3), round(found.p, 3)) == (8, -0.905, 0.002)
    assert found.in_words().startswith("Higher mAP went with lower counting error")


@pytest.mark.parametrize("sides", [([1, 2], [2, 1]), ([1, 1, 1], [1, 2, 3])])
def test_a_correlation_needs_three_models_that_differ(sides):
    assert "at least three" in rank_correlation(*sides).in_words()


@pytest.mark.parametrize("seed", range(5))
def test_the_correlation_equals_scipys_with_ties(seed):
    sides = np.random.default_rng(seed).integers(0, 6, (2, 8 + seed))
    found = rank_correlation(*sides)
    assert (found.rho, found.p) == pytest.approx(tuple(stats.spearmanr(*sides)))


def test_three_models_in_perfect_order_prove_nothing():
    found = rank_correlation([0.5, 0.6, 0.7], [9, 5, 1])
    assert (found.rho, found.p) == pytest.approx((-1, 2 / 6))
    assert "by chance" in found.in_words()


@given(st.lists(st.tuples(st.integers(1, 500), st.integers(0, 500)), min_size=3, max_size=30))
def test_spread_interval_and_leave_one_out_equal_the_textbook_ones(rows):
    metrics = score_counts(*zip(*rows, strict=True))
    deltas = [(count - reference) / reference for reference, count in rows]
    left_out = [statistics.mean(deltas[:i] + deltas[i + 1 :]) for i in range(len(rows))]
    sd = statistics.stdev(deltas)
    top = statistics.mean(deltas) + stats.t.ppf(0.975, len(rows) - 1) * sd / len(rows) ** 0.5
    assert (metrics.sd_rel_error, metrics.interval_high) == pytest.approx((sd, top), abs=1e-9)
    assert (metrics.leave_one_out_low, metrics.leave_one_out_high) == pytest.approx(
        (min(left_out), max(left_out)), abs=1e-9
    )


def test_density_errors_do_not_cancel():
    assert score_counts([10, 10], [12, 8], [100, 100]).mean_density_error == 0.02


def test_a_reference_of_0_is_reported_apart_and_still_counts_as_an_error(scored):
    result = scored("zone,reference,count\na,10,9\nempty,0,3\n")
    assert re.search("reference of 0.*'empty'", result.err)
    figures = result.json
    assert figures["mean_abs_rel_error"] == 0.1
    assert (figures["mean_abs_count_error"], figures["global_rel_error"]) == (2, 0.2)
    assert (figures["zero_reference_zones"], figures["zero_reference_count"]) == (1, 3)
    assert [row["rel_error"] for row in figures["per_zone"]] == [-0.1, None]
    assert figures["sd_rel_error"] is figures["mean_density_error"] is None


def test_only_empty_zones_have_no_relative_figure():
    figures = asdict(score_counts([0, 0], [1, 0]))
    assert all(math.isnan(value) for key, value in figures.items() if "rel_" in key)


def test_rows_that_cannot_be_scored_are_listed(scored):
    table = "zone,reference,count\na,10,9\nb,30,30\ncloudy,5,\nnew,n/a,4\nTotal,45,43\n"
    figures = scored(table).json
    assert figures["zones"] == 2
    assert [(row["zone"], row["reason"]) for row in figures["unscored"]] == [
        ("cloudy", "no count"),
        ("new", "no reference"),
        ("Total", "a total of the other rows"),
    ]


def test_models_are_scored_apart(scored):
    models = scored("model,zone,reference,count\nm,a,10,9\nn,a,10,15\n").json["models"]
    assert {name: m["mean_rel_error"] for name, m in models.items()} == {"m": -0.1, "n": 0.5}


def test_a_spreadsheets_export_equals_the_clean_table(scored):
    clean = scored("zone,reference,count,area_m2\na,1200,1100,20000.5\nb,20,22,300\n").json
    saved = "\ufeffSurvey\r\n\r\nZone;Reference;Count;Area m2\r\na;1.200;1.100;20.000,5\r\n"
    assert scored(saved + "b;20;22;300\r\n;;;\r\n").json == clean


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("zone,count\na,1\n", "reference"),
        ("zone,reference,count\na,ten,1\n", "row 2: reference is 'ten'"),
        ("zone,reference,count\na,1,-4\n", "row 2: count is '-4'"),
        ("zone,reference,count\na,,4\n", "no row with both"),
    ],
)
def test_a_bad_table_gets_one_line(scored, table, message):
    result = scored(table)
    assert (result.code, result.out, result.err.count("\n")) == (1, "", 0)
    assert message in result.err


def test_the_report_keeps_names_as_text(tmp_path):
    names = ["=1+1", "<script>alert(1)</script>", r"$\frac$"]
    table = pd.DataFrame({"Zone": names, "reference": [5, 8, 9], "count": 7, "area_m2": 100})
    page = evaluate_counts(table).save(tmp_path).read_text("utf-8")
    assert "<script>alert" not in page
    assert "&lt;script&gt;alert" in page
    assert "'=1+1" in (tmp_path / "zone_errors.csv").read_text()
    assert evaluate_counts(tmp_path / "zone_errors.csv").zones["zone"].tolist() == names


@given(st.integers(0, 10**6))
def test_a_held_out_zone_has_no_say_in_its_own_choice(seed):
    rng = np.random.default_rng(seed)
    zones, reference = rng.permutation(np.arange(12) % 5), rng.uniform(5, 50, 12)
    counts = reference + rng.normal(0, 5, (6, 12))
    errors = np.abs(counts - reference) / reference
    held_out = [errors[errors[:, zones != z].sum(1).argmin(), i] for i, z in enumerate(zones)]
    choice = choose_best(reference, counts, zones)
    assert choice.best == errors.mean(1).argmin()
    assert score_counts(reference, choice.held_out).mean_abs_rel_error == pytest.approx(
        np.mean(held_out)
    )


def test_one_zone_gives_no_held_out_error_and_empty_zones_choose_by_count():
    choice = choose_best([0], [[3], [1], [2]], ["a"])
    assert (choice.best, choice.held_out) == (1, None)
