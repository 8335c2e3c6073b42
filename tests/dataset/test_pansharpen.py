import pickle
from contextlib import closing

import cv2
import drawn
import numpy as np
import pytest
import rasterio
from affine import Affine
from rasterio.enums import Resampling
from rasterio.warp import calculate_default_transform, reproject

from skytally.api import pansharpen as workflow
from skytally.errors import ImageryError, OutputError
from skytally.imagery.cog import write_cog
from skytally.imagery.grid import PixelBlock, Rect
from skytally.imagery.pansharpen import Pansharpened
from skytally.imagery.raster import Raster

UTM = "EPSG:32631"


def save(path, bands, gsd_m, *, west=500_000, **profile):
    place = {"crs": UTM, "transform": Affine(gsd_m, 0, west, 0, -gsd_m, 5_000_000), **profile}
    count, height, width = bands.shape
    with rasterio.open(path, "w", "GTiff", width, height, count, dtype=bands.dtype, **place) as out:
        out.write(bands)
    return path


def load(path):
    with rasterio.open(path) as raster:
        return raster.read()


def reduced(bands, ratio):
    count, height, width = bands.shape
    return bands.reshape(count, height // ratio, ratio, width // ratio, ratio).mean((2, 4))


def ergas(truth, estimate, ratio, where):
    errors = [
        np.mean((t[where] - e[where]) ** 2) / t[where].mean() ** 2
        for t, e in zip(truth, estimate, strict=True)
    ]
    return 100 / ratio * np.sqrt(np.mean(errors))


def enlarged(path, ratio):
    with rasterio.open(path) as raster:
        shape = raster.count, raster.height * ratio, raster.width * ratio
        return raster.read(out_shape=shape, resampling=Resampling.cubic).astype(float)


def ground(count=4, side=240, seed=0):
    """Fine texture that all bands share, over broad colour."""
    rng = np.random.default_rng(seed)
    texture = cv2.GaussianBlur(rng.normal(0, 300, (side, side)), (0, 0), 1)
    colour = [cv2.resize(rng.uniform(600, 1100, (6, 6)), (side, side)) for _ in range(count)]
    return np.array(colour) + texture * np.linspace(0.8, 1.2, count)[:, None, None]


def pair(folder, truth, dtype="uint16", **profile):
    pan = save(folder / "pan.tif", truth.mean(0)[None].astype(dtype), 0.5, **profile)
    return pan, save(folder / "ms.tif", reduced(truth, 4).astype(dtype), 2, **profile)


@pytest.mark.parametrize(("count", "dtype"), [(3, "uint16"), (4, "float64"), (8, "int16")])
def test_detail_comes_back(tmp_path, count, dtype):
    truth = ground(count)
    pan, ms = pair(tmp_path, truth, dtype)
    sharp = load(workflow.pansharpen(pan, ms, tmp_path / "out.tif"))
    assert ergas(truth, sharp, 4, ...) < ergas(truth, enlarged(ms, 4), 4, ...) / 3


def test_the_weights_are_those_of_the_gram_schmidt_transform(tmp_path):
    """Against the textbook steps: orthogonalise with the intensity first, and transform back."""
    truth, mix = ground(), np.array([0.1, 0.2, 0.3, 0.4])
    pan = np.tensordot(mix, truth, 1) + 50
    files = save(tmp_path / "p.tif", pan[None], 0.5), save(tmp_path / "m.tif", truth, 0.5)
    sharp = Pansharpened(*(Raster(str(file)) for file in files))
    bands = truth.reshape(4, -1).T
    _, r = np.linalg.qr(np.column_stack([pan.ravel() - pan.mean(), bands - bands.mean(0)]))
    assert sharp.weights.mix == pytest.approx(mix, abs=1e-3)
    assert sharp.weights.offset == pytest.approx(50, abs=0.1)
    assert sharp.weights.gains == pytest.approx(r[0, 1:] / r[0, 0], abs=1e-3)


def test_output_is_a_cog_on_the_pan_grid_with_its_colours_named(tmp_path, cli):
    pan, ms = pair(tmp_path, ground(side=640))
    assert cli("pansharpen", pan, ms, "-o", tmp_path / "all.tif").code == 0
    assert cli("pansharpen", pan, ms, "-o", tmp_path / "rgb.tif", "--bands", "3,2,1").code == 0
    with rasterio.open(tmp_path / "rgb.tif") as out, rasterio.open(pan) as fine:
        assert out.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert out.overviews(1) == [2]
        assert (out.transform, out.crs, out.shape) == (fine.transform, fine.crs, fine.shape)
        assert [tag.name for tag in out.colorinterp] == ["red", "green", "blue"]
        assert (out.read() == load(tmp_path / "all.tif")[[2, 1, 0]]).all()
    assert {path.name for path in tmp_path.iterdir()} == {"pan.tif", "ms.tif", "all.tif", "rgb.tif"}


@pytest.mark.parametrize("blank", ["undeclared", 0, 65535, np.nan])
def test_nodata_stays_out_and_leaves_no_rim(tmp_path, blank):
    truth = ground()
    dtype = "float32" if blank is np.nan else "uint16"
    pan, ms = pair(tmp_path, truth, dtype)
    whole = load(workflow.pansharpen(pan, ms, tmp_path / "whole.tif")).astype(float)
    fine, coarse = load(pan), load(ms)
    fine[:, :20] = coarse[:, :, :10] = 0 if blank == "undeclared" else blank
    nodata = None if blank == "undeclared" else blank
    save(pan, fine, 0.5, nodata=nodata), save(ms, coarse, 2, nodata=nodata)
    with rasterio.open(workflow.pansharpen(pan, ms, tmp_path / "out.tif")) as out:
        sharp, valid = out.read(), out.dataset_mask() > 0
    assert valid[20:, 40:].all()
    assert valid.sum() == 220 * 200
    assert np.abs(sharp - whole)[:, 20:, 40:44].mean() < 0.01 * truth.mean()


def test_images_that_cover_different_ground_in_different_crs(tmp_path):
    truth = ground()
    pan, ms = pair(tmp_path, truth)
    with rasterio.open(ms) as source:
        transform, width, height = calculate_default_transform(
            UTM, "EPSG:4326", 60, 60, *source.bounds, dst_width=90, dst_height=90
        )
        moved = np.zeros((4, height, width), "uint16")
        reproject(
            *(rasterio.band(source, [1, 2, 3, 4]), moved),
            dst_crs="EPSG:4326",
            dst_transform=transform,
            resampling=Resampling.cubic,
        )
    save(ms, moved[:, :, :45], 0, crs="EPSG:4326", transform=transform)
    sharp = load(workflow.pansharpen(pan, ms, tmp_path / "out.tif"))
    assert not sharp[:, :, 125:].any()
    assert ergas(truth, sharp, 4, np.s_[8:-8, 8:110]) < 0.6


def test_it_survives_pickling(tmp_path):
    sharp = Pansharpened(*(Raster(str(file)) for file in pair(tmp_path, ground())), [2, 1, 0])
    rect = Rect(10, 20, 90, 70)
    assert (pickle.loads(pickle.dumps(sharp)).read(rect).values == sharp.read(rect).values).all()


def test_bad_pairs_are_refused_and_nothing_is_written(tmp_path):
    pan, ms = pair(tmp_path, ground())
    out = tmp_path / "out" / "sharp.tif"
    with pytest.raises(ImageryError, match="swapped"):
        workflow.pansharpen(ms, pan, out)
    with pytest.raises(ImageryError, match="same ground"):
        workflow.pansharpen(pan, save(tmp_path / "far.tif", load(ms), 2, west=600_000), out)
    with pytest.raises(OutputError, match="is an input"):
        workflow.pansharpen(pan, ms, ms, overwrite=True)
    assert not out.parent.exists()


@pytest.fixture(params=[1, 2])
def rotterdam(shared, request):
    return [
        shared / f"data/scenes/spacenet/rotterdam_{b}{request.param}.tif" for b in ("pan", "ms")
    ]


@pytest.mark.parametrize(("truth_m", "ratio"), [(2, 4), (2, 2)])
def test_rotterdam_beats_cubic_and_brovey_under_walds_protocol(rotterdam, tmp_path, truth_m, ratio):
    """The files' 1 m pixels are the sensor's 2 m ones, each four times, so its ratio is 4. Halving
    the 1 m files would remove nothing, and leave a sharpener nothing to restore."""
    pan, ms = (load(path).astype(float) for path in rotterdam)
    assert (ms[:, ::2, ::2] == ms[:, 1::2, 1::2]).mean() > 0.98
    pan, ms = pan[:, :592, :592], ms[:, :296, :296]
    truth, low = reduced(ms, truth_m), reduced(pan, 2 * truth_m)
    where = cv2.erode(truth.all(0).astype("uint8"), None, iterations=2 * ratio) > 0
    fine = save(tmp_path / "pan.tif", low, truth_m)
    coarse = save(tmp_path / "ms.tif", reduced(truth, ratio), truth_m * ratio)
    ours = load(workflow.pansharpen(fine, coarse, tmp_path / "out.tif"))
    cubic = enlarged(coarse, ratio)
    intensity = cubic.mean(0)
    brovey = cubic * low * (intensity[where].mean() / low[0, where].mean()) / intensity.clip(1)
    scores = [ergas(truth, estimate, ratio, where) for estimate in (ours, cubic, brovey)]
    print(f"ERGAS of Gram-Schmidt, cubic and Brovey: {np.round(scores, 2)}")
    assert scores[0] < min(scores[1:])


def test_rotterdam_shows_no_window_seam(rotterdam, tmp_path, monkeypatch):
    whole = load(workflow.pansharpen(*rotterdam, tmp_path / "whole.tif"))
    monkeypatch.setattr("skytally.imagery.cog.WINDOW_PX", 78)
    pieces = load(workflow.pansharpen(*rotterdam, tmp_path / "pieces.tif"))
    assert ((whole == 0) == (pieces == 0)).all()
    assert np.abs(whole - pieces).max() < 0.5


@pytest.mark.parametrize("dtype", ["uint16", "float32"])
def test_overviews_are_those_that_gdal_would_make(tmp_path, dtype):
    values = np.random.default_rng(0).integers(1, 2000, (1200, 2100, 2)).astype(dtype)
    values[301:, :701] = 0
    with closing(Raster(str(drawn.write(source := tmp_path / "a.tif", values)))) as raster:
        raster.read = lambda r, own=raster.read: PixelBlock(
            own(r).values, own(r).values[..., 0] > 0
        )
        write_cog(raster, tmp_path / "cog.tif", lambda _: None)
    with rasterio.open(source, "r+") as theirs, rasterio.open(tmp_path / "cog.tif") as ours:
        theirs.nodata = 0
        theirs.build_overviews([2], rasterio.enums.Resampling.average)
        assert ours.overviews(1) == [2, 4, 8]
        assert np.array_equal(ours.read(), theirs.read())
        first, second = (each.read(out_shape=(600, 1050)) for each in (ours, theirs))
        np.testing.assert_allclose(first, second, atol=1)
        assert ours.read(1, out_shape=(150, 263))[:30].min() > 500
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.tif", "cog.tif"]
