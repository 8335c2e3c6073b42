from base64 import b64encode
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import geopandas as gpd
import pytest
from drawn import UTM, box_m

import skytally
from skytally.errors import DataWarning
from skytally.files.inputs import version_stamp


class EchoLogin(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("ETag", self.headers["Authorization"])
        self.end_headers()


def test_a_password_is_not_taken_for_part_of_the_host():
    with HTTPServer(("127.0.0.1", 0), EchoLogin) as server:
        Thread(target=server.handle_request, daemon=True).start()
        stamp = version_stamp(f"http://bob:s%40fe@127.0.0.1:{server.server_port}/a.tif")
    assert stamp.startswith(f"Basic {b64encode(b'bob:s@fe').decode()}")


def test_a_vehicle_with_no_shape_is_named(tmp_path):
    gpd.GeoSeries([box_m(0, 0, 4, 2), None], crs=UTM).to_file(path := tmp_path / "cars.gpkg")
    with pytest.warns(DataWarning, match="no shape, which are left out: 1"):
        assert len(skytally.fuse([path, path])) == 1
