import geopandas as gpd
import pytest
import shapely

from skytally.api.fuse import fuse
from skytally.boxes.fusion import METHODS
from skytally.errors import InputError


def cars(*places, score=0.9, **columns):
    boxes = [shapely.box(500_000 + x, 6_650_000, 500_004.5 + x, 6_650_001.8) for x in places]
    return gpd.GeoDataFrame({"score": [score] * len(boxes), **columns}, geometry=boxes, crs=32632)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("order", [1, -1])
def test_files_in_different_frames(cli, tmp_path, method, order):
    files = [tmp_path / "a.gpkg", tmp_path / "b.geojson"][::order]
    cars(0, 20, scene="s").to_file(tmp_path / "a.gpkg")
    cars(0.4, 40, scene="s").to_crs(4326).to_file(tmp_path / "b.geojson")
    result = cli("fuse", *files, "-o", tmp_path / "out.gpkg", "--method", method)
    fused = gpd.read_file(tmp_path / "out.gpkg")
    assert (result.code, len(fused)) == (0, 1 if method == "vote" else 3)
    assert fused.crs == gpd.read_file(files[0]).crs
    assert fused["length_m"].tolist() == pytest.approx([4.5] * len(fused), abs=0.02)
    assert set(fused["scene"]) == {"s"}


def test_a_model_that_found_nothing_still_votes(tmp_path):
    cars().to_file(tmp_path / "none.geojson")
    assert len(fuse([tmp_path / "none.geojson", cars(0)])) == 1
    assert len(fuse([tmp_path / "none.geojson", cars(0)], method="vote")) == 0


def test_nothing_is_replaced_unasked(cli, tmp_path):
    cars(0, 0.1).to_file(file := tmp_path / "a.gpkg")
    assert "is an input" in cli("fuse", file, "-o", file, "--overwrite").err
    assert cli("fuse", file, "-o", tmp_path / "fused.gpkg").code == 0
    assert "--overwrite" in cli("fuse", file, "-o", tmp_path / "fused.gpkg").err
    assert len(gpd.read_file(file)) == 2


def test_inputs_that_would_be_counted_twice_are_refused():
    with pytest.raises(InputError, match="share no scene"):
        fuse([cars(0, scene="lot"), cars(0, scene="lot.tif")])
    with pytest.raises(InputError, match="Input 2 holds points"):
        fuse([cars(0), cars(0).set_geometry(cars(0).centroid)])
    assert len(fuse([cars(0, scene="here"), cars(900, scene="there")])) == 2
    assert len(fuse([cars(0, 900, scene=["here", "there"]), cars(0, 900)])) == 2
