"""Runs that are killed, spread over a cluster, or fed by a failing server."""

import os
import sqlite3
import subprocess
import sys
import threading
import time
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
from drawn import Bright, draw, lattice, write, zones_m
from geopandas.testing import assert_geodataframe_equal
from servers import FileServer, StacServer, stac_item

import skytally
from skytally.detectors.builtin.detector import BuiltinDetector
from skytally.errors import ImageryError, ImageryWarning, InputError, ModelError
from skytally.pipeline import resume


@pytest.fixture(scope="module")
def city(tmp_path_factory, park):
    """Nine windows of the built-in model."""
    path = tmp_path_factory.mktemp("city") / "city.tif"
    return write(path, np.tile(park.photograph(), (6, 4, 1)), driver="COG", overviews="none")


@pytest.fixture(scope="module")
def expected(city, builtin):
    return skytally.detect(city, model=builtin).to_geodataframe()


@pytest.fixture
def windows_run(monkeypatch):
    """Counts the windows that the built-in model runs; saves progress after each."""
    calls, original = [], BuiltinDetector.inspect
    monkeypatch.setattr(resume, "_SAVE_EVERY_S", 0)
    monkeypatch.setattr(BuiltinDetector, "inspect", lambda *a: (calls.append(1), original(*a))[1])
    return calls


SLOW_PROGRAM = """
import time
from skytally.__main__ import program
from skytally.pipeline import resume, run

resume._SAVE_EVERY_S, original = 0, run.run_windows
def stall_after_the_first_row(job, windows):
    time.sleep(60 * (windows[0].rect.y0 > 0))
    return original(job, windows)
run.run_windows = stall_after_the_first_row
program()
"""


def saved_windows(path):
    try:
        return (
            sqlite3.connect(f"file:{path}?mode=ro", uri=True)
            .execute("SELECT count(*) FROM windows_v2")
            .fetchone()[0]
        )
    except sqlite3.Error:
        return 0


def test_a_killed_run_goes_on_where_it_stopped(cli, city, expected, tmp_path, windows_run):
    arguments = ["detect", city, "-o", tmp_path / "found.gpkg"]
    progress = tmp_path / ".found.gpkg.progress"
    with subprocess.Popen([sys.executable, "-c", SLOW_PROGRAM, *arguments]) as process:
        while saved_windows(progress) < 3 and process.poll() is None:
            time.sleep(0.05)
        process.kill()
    assert cli(*arguments).code == 0
    assert len(windows_run) == 6
    assert_geodataframe_equal(gpd.read_file(tmp_path / "found.gpkg"), expected, check_dtype=False)
    assert not progress.exists()


def test_progress_is_reused_only_for_the_same_scene_model_and_settings(tmp_path, park, windows_run):
    scene, progress = write(tmp_path / "a.tif", park.photograph()), tmp_path / "progress"

    def reruns(**options):
        windows_run.clear()
        counts = skytally.count(scene, resume=progress, **options)
        return len(windows_run), counts

    first, again = reruns(), reruns()
    assert (first[0], again[0]) == (1, 0)
    pd.testing.assert_frame_equal(first[1].table, again[1].table)
    assert first[1]._repr_html_() == again[1]._repr_html_()
    zones_m((0, 0, 9, 9)).to_file(mask := tmp_path / "mask.gpkg")
    for changed in (
        {"conf": 0.6},
        {"bands": "3,2,1"},
        {"quality": "best"},
        {"mask": mask},
        {"model_gsd_m": 0.25},
    ):
        assert reruns(**changed)[0] == 1
    before = scene.stat()
    write(scene, park.photograph()[::-1])
    os.utime(scene, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert reruns()[0] == 1


@pytest.fixture(scope="module")
def cluster():
    distributed = pytest.importorskip("distributed")
    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))
        with distributed.LocalCluster(n_workers=2, processes=True, **settings) as cluster:
            yield cluster


def test_a_cluster_finds_the_same_vehicles(cluster, city, expected):
    found = skytally.detect(city, scheduler=cluster.scheduler_address)
    assert_geodataframe_equal(found.to_geodataframe(), expected)


def test_a_cluster_survives_a_killed_worker(cluster, tmp_path):
    scenes = [
        write(tmp_path / f"{n}.tif", draw(900, 900, lattice(900, 900, 45)).astype(np.uint16) * 8)
        for n in "ab"
    ]
    alone = skytally.count(scenes, model=Bright(), mosaic=False)
    victim, killed = cluster.workers[0].pid, []

    def kill_midway():
        while not cluster.scheduler.tasks or cluster.scheduler.n_tasks < start + 28:
            time.sleep(0.02)
        os.kill(victim, 9)
        killed.append(victim)

    start = cluster.scheduler.n_tasks
    threading.Thread(target=kill_midway, daemon=True).start()
    spread = skytally.count(
        scenes, model=Bright(seconds=0.1), mosaic=False, scheduler=cluster.scheduler_address
    )
    assert killed
    assert_geodataframe_equal(spread.vehicles.to_geodataframe(), alone.vehicles.to_geodataframe())
    pd.testing.assert_frame_equal(spread.table, alone.table)


def test_a_bad_scene_fails_alone_on_a_cluster(cluster, tmp_path):
    good, cut = (
        write(tmp_path / name, draw(600, 600, lattice(600, 600))) for name in ("a.tif", "b.tif")
    )
    cut.write_bytes(cut.read_bytes()[:500_000])
    memory = rasterio.MemoryFile(good.read_bytes())
    with memory, memory.open() as here_only, pytest.warns(ImageryWarning):
        found = skytally.detect(
            [cut, here_only, good], model=Bright(), mosaic=False, scheduler=cluster
        )
    assert len(found) == 225
    damaged, absent = (str(failure.error) for failure in found.failures)
    assert "truncated" in damaged
    assert "On a worker" in absent


def test_a_model_that_cannot_reach_the_workers_is_named(cluster, city):
    class Unloadable(Bright):
        def __reduce__(self):
            return __import__, ("a_module_that_only_the_notebook_has",)

    locked = Bright()
    locked.lock = threading.Lock()
    for model, message in ((Unloadable(), "cannot load the model"), (locked, "cannot be sent")):
        with pytest.raises(ModelError, match=message):
            skytally.detect(city, model=model, scheduler=cluster)
    assert len(cluster.scheduler.workers) == 2


def test_an_absent_cluster_or_gpu_is_an_error(city, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("skytally.pipeline.cluster._CONNECT_S", 0.2)
    with pytest.raises(InputError, match="No Dask cluster"):
        skytally.detect(city, scheduler="tcp://127.0.0.1:1")
    if not pytest.importorskip("torch").cuda.is_available():
        with pytest.raises(ModelError, match="--device cpu"):
            skytally.detect(city, device="cuda")


def test_the_gpu_code_on_torchs_cpu_device_agrees_with_the_export(city, expected):
    pytest.importorskip("torch")
    from dataclasses import replace

    from skytally.detectors.builtin.detector import on_torch

    detector = BuiltinDetector()
    detector._network, _ = on_torch(detector.path, "cpu")
    detector.spec = replace(detector.spec, batch_size=4)
    assert len(skytally.detect(city, model=detector)) == pytest.approx(len(expected), rel=0.01)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    write(folder / "a.tif", draw(2048, 2048, lattice(2048, 2048, 64)), driver="COG", blocksize=256)
    return folder


def test_only_the_bytes_under_the_zones_are_fetched(served):
    with FileServer(served) as server:
        counts = skytally.count(server.url("a.tif"), zones_m((0, 0, 38, 38)), model=Bright())
        assert counts.table["count"].tolist() == [4]
        assert server.bytes_sent < 0.05 * (served / "a.tif").stat().st_size


def test_files_beside_a_url_count_as_they_do_on_disk(served):
    image, shown = draw(400, 400, lattice(400, 400)), np.zeros((400, 400), np.uint8)
    shown[:, :200] = 255
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False):
        write(served / "masked.tif", image, mask=shown)
    write(served / "placed.png", image, driver="PNG")
    with FileServer(served) as server:
        assert len(skytally.detect(server.url("masked.tif"), model=Bright())) == 50
        assert len(skytally.detect(server.url("placed.png"), model=Bright())) == 100


@pytest.mark.parametrize("how", ["503", "drop", "cut"])
@pytest.mark.parametrize("after", [0, 6])
def test_a_stumbling_server_gives_the_right_count(served, how, after):
    with FileServer(served) as server:
        server.fail(how, after=after, every=2, times=3)
        assert len(skytally.detect(server.url("a.tif"), model=Bright())) == 1024
        assert server.failures


@pytest.mark.parametrize("how", ["503", "drop", "cut"])
def test_a_server_that_stays_down_gives_a_named_failure(served, how, monkeypatch):
    monkeypatch.setattr("skytally.imagery.raster._REMOTE_TRIES", 2)
    with FileServer(served) as server:
        server.fail(how, after=6)
        with pytest.raises(ImageryError, match=r"a\.tif could not be fetched"):
            skytally.detect(server.url("a.tif"), model=Bright())


def test_a_stac_search_by_zones_dates_and_cloud(served, cli, tmp_path):
    pytest.importorskip("pystac_client")
    zones = zones_m((0, 0, 38, 38))
    zones.to_file(tmp_path / "lots.gpkg")
    box = tuple(zones.to_crs(4326).total_bounds)
    items = [
        stac_item(
            f"y{year}", f"{year}.tif", box, f"{year}-06-01T10:00:00Z", **{"eo:cloud_cover": cloud}
        )
        for year, cloud in [(2018, 0), (2019, 5), (2020, 80), (2021, 0), (2022, 0)]
    ]
    for item in items:
        (served / item["assets"]["visual"]["href"]).symlink_to("a.tif")
    with StacServer(served, items) as server:
        flags = "--stac", server.url(), "--dates", "2019/2021", "--max-cloud", 20
        assert cli("count", *flags, "--zones", tmp_path / "lots.gpkg", "-o", tmp_path).code == 0
    assert pd.read_csv(tmp_path / "zones.csv")["date"].str[:4].tolist() == ["2019", "2021"]
