import json
import pickle
import subprocess
import sys

import pytest
from servers import stac_item

from skytally.errors import ImageryWarning, InputError
from skytally.imagery.sources import find_scenes


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def save(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document))
    return path


def names(inputs, **options):
    return [source.name for source in find_scenes(inputs, **options)]


def test_a_folder_gives_its_imagery_and_nothing_else(tmp_path):
    touch(
        tmp_path, "b.TIF", "a.tif", "a.tif.aux.xml", "a.tfw", "._a.tif", "deep/c.jp2", "notes.txt"
    )
    touch(tmp_path, "a-BROWSE.JPG", "PREVIEW_c.JPG", "b_udm2.tif", ".cache/d.tif")
    save(tmp_path / "lots.geojson", {"type": "FeatureCollection", "features": []})
    for given in (tmp_path, f"{tmp_path}/*", f"{tmp_path}/**"):
        with pytest.warns(ImageryWarning, match="PREVIEW_c.JPG .*a-BROWSE.JPG .*b_udm2.tif"):
            assert names(given) == ["a", "b", "c"]
    assert names(f"{tmp_path}/**/*.jp2") == ["c"]
    assert names(sorted(tmp_path.glob("a.*"))) == ["a"]


def test_a_file_named_like_a_glob_is_that_file(tmp_path):
    touch(tmp_path, "lot[1].tif", "lot1.tif")
    assert names(tmp_path / "lot[1].tif") == ["lot[1]"]


def test_a_scene_named_twice_is_read_once(tmp_path):
    touch(tmp_path, "a.tif")
    assert names([tmp_path, tmp_path / "a.tif", f"{tmp_path}/../{tmp_path.name}/a.tif"]) == ["a"]


def test_a_vrt_stands_for_its_tiles(tmp_path):
    touch(tmp_path, "tiles/1.tif", "other.tif")
    (tmp_path / "all.vrt").write_text('<SourceFilename relativeToVRT="1">tiles/1.tif</Source')
    assert names(tmp_path) == ["all", "other"]


def test_namesakes_are_told_apart(tmp_path):
    touch(tmp_path, "2018/x/lot.tif", "2020/x/lot.tif", "b.png", "b.tif", "c.tif")
    assert names(tmp_path) == ["b.png", "b.tif", "c", "2018/x/lot", "2020/x/lot"]
    urls = [f"https://example.invalid/my%20lot.tif?token={secret}" for secret in "ab"]
    assert names(urls) == ["my lot", "my lot (2)"]


@pytest.mark.parametrize("given", ["", "*.tif"])
def test_no_imagery_is_an_error(tmp_path, given):
    with pytest.raises(InputError, match="has no imagery"):
        find_scenes(tmp_path / given)


@pytest.mark.parametrize(
    ("text", "message"),
    [("{", "not JSON"), ("[1]", "not valid STAC"), ('{"features": []}', "no STAC item")],
)
def test_json_that_is_not_stac(tmp_path, text, message):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(InputError, match=message):
        find_scenes(tmp_path / "a.json")


def test_items_collections_and_catalogs(tmp_path):
    items = [stac_item(name, f"../pixels/{name}.tif") for name in "ab"]
    touch(tmp_path, "pixels/a.tif", "pixels/b.tif")
    files = [save(tmp_path / "items" / f"{item['id']}.json", item) for item in items]
    both = save(tmp_path / "items/both.json", {"type": "FeatureCollection", "features": items})
    links = [{"rel": "item", "href": f"items/{name}.json"} for name in "ab"]
    links.append({"rel": "child", "href": "catalog.json"})
    catalog = save(tmp_path / "catalog.json", {"type": "Catalog", "links": links})
    expected = find_scenes(files)
    assert [(s.href, s.date) for s in expected] == [
        (str(tmp_path / f"pixels/{name}.tif"), "2020-06-01T10:00:00+00:00") for name in "ab"
    ]
    assert find_scenes(both) == find_scenes(catalog) == find_scenes(tmp_path) == expected
    assert pickle.loads(pickle.dumps(expected)) == expected

    pystac = pytest.importorskip("pystac")
    objects = [pystac.Item.from_file(file) for file in files]
    assert find_scenes(objects) == find_scenes(pystac.ItemCollection(objects)) == expected


def test_a_download_is_read_in_place_of_the_server_that_its_item_names(tmp_path):
    touch(tmp_path, "a.tif")
    save(tmp_path / "a.json", stac_item("a", "https://example.invalid/a.tif"))
    assert [source.href for source in find_scenes(tmp_path)] == [str(tmp_path / "a.tif")]


def asset(name, *bands, **fields):
    return {"href": f"/{name}.tif", "eo:bands": [{"common_name": b} for b in bands], **fields}


MS = asset("ms", "blue", "green", "red", "nir")
PAN = asset("pan", "pan")


@pytest.mark.parametrize(
    ("assets", "href", "bands", "pan"),
    [
        ({"ms": MS, "pan": PAN, "visual": asset("visual")}, "/visual.tif", None, None),
        ({"ms": MS, "pan": PAN}, "/ms.tif", (3, 2, 1), "/pan.tif"),
        ({"pan": PAN, "x": asset("x")}, "/pan.tif", None, None),
        (
            {"pan": {**PAN, "gsd": 0.3}, "visual": asset("visual", gsd=1.2)},
            "/visual.tif",
            None,
            "/pan.tif",
        ),
        ({"ms": MS, "udm": asset("udm")}, "/ms.tif", (3, 2, 1), None),
        ({"a": asset("a", gsd=2), "b": asset("b", gsd=0.1)}, "/b.tif", None, None),
        ({"visual": asset("visual", gsd=2), "ms": {**MS, "gsd": 0.5}}, "/ms.tif", (3, 2, 1), None),
        ({"x": asset("x"), "y": asset("y", roles=["cloud"]), "z": "/z.png"}, "/x.tif", None, None),
    ],
)
def test_the_best_asset_is_chosen(assets, href, bands, pan):
    (source,) = find_scenes(stac_item("a", assets))
    assert (source.href, source.metadata.bands, source.pan) == (href, bands, pan)


def test_an_asset_per_band():
    colours = {"B2": "blue", "B3": "green", "B4": "red", "B8": "nir"}
    item = stac_item("a", {key: asset(key, colour) for key, colour in colours.items()})
    assert find_scenes(item)[0].band_hrefs == ("/B4.tif", "/B3.tif", "/B2.tif")
    assert find_scenes(item, asset="B8,B4,B3")[0].band_hrefs == ("/B8.tif", "/B4.tif", "/B3.tif")


def test_an_item_with_no_plain_choice_fails_alone():
    items = [stac_item("a", {"x": "/x.tif", "y": "/y.tif"}), stac_item("b", "/b.tif")]
    unclear, clear = find_scenes(items)
    assert "--asset from: x, y" in unclear.fault
    assert clear.fault is None
    assert find_scenes(items, asset="y")[0].href == "/y.tif"


def test_finding_scenes_imports_nothing_heavy(tmp_path):
    touch(tmp_path, "a.tif")
    code = (
        "import sys; from skytally.imagery.sources import find_scenes; find_scenes(sys.argv[1]);"
        "print({'pystac', 'requests', 'pandas', 'scipy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path]).strip() == b"set()"


def test_bands_as_stac_1_1_names_them(tmp_path):
    colours = {"B1": "blue", "B2": "green", "B3": "red"}
    apart = {key: {"href": f"my%20{key}.tif", "eo:common_name": c} for key, c in colours.items()}
    item = {**stac_item("a", "a.tif"), "assets": apart}
    [scene] = find_scenes(save(tmp_path / "a.json", item))
    assert scene.band_hrefs == tuple(str(tmp_path / f"my B{n}.tif") for n in (3, 2, 1))
    item = stac_item("b", "b.tif", bands=[{"eo:common_name": c} for c in colours.values()])
    item["assets"] = {"image": {"href": "b.tif"}}
    assert find_scenes(save(tmp_path / "b.json", item))[0].metadata.bands == (3, 2, 1)


@pytest.mark.parametrize("other", ["lot_snow.tif", "lot-mask.png", "b.sid", "b.ECW", "deep/b.zip"])
def test_what_a_folder_leaves_out_is_named(tmp_path, other, recwarn):
    touch(tmp_path, "lot.tif", other)
    with pytest.warns(ImageryWarning, match=f"left out: .*{other}"):
        assert names(tmp_path) == ["lot"]
    assert len(names([tmp_path, tmp_path / other])) == 2
    assert not recwarn


def test_a_linked_folder_and_an_item_without_its_download_are_named(tmp_path):
    touch(tmp_path, "here/lot.tif", "there/b.tif")
    (tmp_path / "here/link").symlink_to(tmp_path / "there")
    save(tmp_path / "here/c.json", stac_item("c", "gone.tif"))
    with pytest.warns(ImageryWarning, match="link .a link to a folder.*c.json .a STAC item"):
        assert names(tmp_path / "here") == ["lot"]


def test_an_asset_needs_an_item(tmp_path):
    touch(tmp_path, "a.tif")
    with pytest.raises(InputError, match="--asset visual chooses within STAC items"):
        find_scenes(tmp_path, asset="visual")
    chosen = find_scenes(stac_item("a", "/a.tif"), asset="visual")
    assert names(chosen, asset="visual") == ["a"]
    with pytest.raises(InputError, match="--asset other"):
        find_scenes(chosen, asset="other")
