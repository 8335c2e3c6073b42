"""The files beside a raster: one that cannot be read is never taken for one that is not there."""

from urllib.parse import quote

import numpy as np
import pytest
import rasterio
from drawn import Bright, draw, lattice, write
from servers import FileServer

import skytally
from skytally.errors import ImageryError

IMAGE = draw(400, 400, lattice(400, 400))


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr("skytally.imagery.raster._REMOTE_TRIES", 2)
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False):
        write(
            tmp_path / "masked.tif", IMAGE, mask=np.broadcast_to(np.arange(400) < 200, (400, 400))
        )
    write(tmp_path / "plain.tif", IMAGE)
    write(tmp_path / "placed.png", IMAGE, driver="PNG")
    with FileServer(tmp_path) as running:
        yield running


def cars(scene, **options):
    return len(skytally.detect(scene, model=Bright(), **options))


@pytest.mark.parametrize(
    ("name", "sidecar", "how", "after"),
    [
        ("masked.tif", ".msk", "503", 0),
        ("masked.tif", ".msk", "503", 1),
        ("masked.tif", ".msk", "429", 0),
        ("masked.tif", ".msk", "drop", 0),
        ("masked.tif", ".msk", "cut", 0),
        ("placed.png", ".aux.xml", "503", 0),
        ("placed.png", ".aux.xml", "503", 1),
    ],
)
def test_a_sidecar_that_stays_down_fails_its_scene(server, name, sidecar, how, after):
    server.fail(how, only=sidecar, after=after)
    with pytest.raises(ImageryError, match="could not be fetched") as caught:
        cars(server.url(name), gsd_m=0.3)
    assert sidecar in str(caught.value)


@pytest.mark.parametrize(("how", "times"), [("503", 4), ("drop", 2)])
def test_a_mask_that_comes_back_is_used(server, how, times):
    server.fail(how, only=".msk", times=times)
    assert cars(server.url("masked.tif")) == 50
    assert server.failures == times


@pytest.mark.parametrize("status", ["403", "404"])
@pytest.mark.parametrize("sidecar", [".msk", ".aux.xml"])
def test_a_store_may_deny_what_it_does_not_have(server, status, sidecar):
    server.fail(status, only=sidecar)
    assert cars(server.url("plain.tif")) == 100


def test_a_signature_is_tried_on_the_mask_too(server):
    signed = server.url("masked.tif") + "?sig=a"
    assert cars(signed) == cars("/vsicurl?url=" + quote(signed, safe="")) == 50


def test_a_damaged_mask_on_disk_fails_its_scene(server, tmp_path):
    (tmp_path / "masked.tif.msk").write_bytes(b"II*\0 and no more")
    with pytest.raises(ImageryError, match=r"\.msk is damaged"):
        cars(tmp_path / "masked.tif")
