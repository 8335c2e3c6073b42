"""Writing a layer of features."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from skytally.errors import OutputError
from skytally.files.output import PathLike

DRIVERS = {
    ".gpkg": "GPKG",
    ".geojson": "GeoJSON",
    ".json": "GeoJSON",
    ".fgb": "FlatGeobuf",
    ".parquet": "Parquet",
    ".geoparquet": "Parquet",
}


def driver_for(path: PathLike) -> str:
    """The format that a file name stands for."""
    if (suffix := Path(path).suffix.lower()) not in DRIVERS:
        raise OutputError(f"{path}: end the name in .gpkg, .geojson, .fgb or .parquet.")
    return DRIVERS[suffix]


def write_features(
    path: PathLike,
    shapes: NDArray[np.object_],
    fields: dict[str, NDArray[Any]],
    crs: str | None,
    kind: str,
    notes: dict[str, str] | None = None,
) -> None:
    """Write one layer through GDAL. Masked values become nulls. Only a GeoPackage keeps `notes`."""
    from pyogrio import errors, raw

    driver = driver_for(path)
    taken = {name.lower() for name in fields}
    spare = {"FID": "fid_" if "fid" in taken else "fid"}
    spare["GEOMETRY_NAME"] = "geom_" if "geom" in taken else "geom"
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "'crs' was not provided")
            raw.write(
                str(path),
                shapely.to_wkb(shapes),
                [np.ma.getdata(values) for values in fields.values()],
                list(fields),
                [v.mask if np.ma.is_masked(v) else None for v in fields.values()],  # type: ignore[attr-defined]
                driver=driver,
                geometry_type=kind,
                crs=crs,
                layer_metadata=notes if driver == "GPKG" else None,
                # GDAL before 3.7 warns about the newer GeoPackage version.
                dataset_options={"VERSION": "1.2"} if driver == "GPKG" else {},
                layer_options={"GPKG": spare, "GeoJSON": {"COORDINATE_PRECISION": 8}}.get(driver),
            )
        if driver != "GPKG":  # these drivers can run out of space without a word
            _check_complete(path, len(shapes))
    except (errors.DataSourceError, errors.DataLayerError) as error:
        cause = str(error).splitlines()[0][-120:]
        raise OutputError(
            f"Cannot write {Path(path).name}; is the disk full? ({cause}) Nothing was replaced."
        ) from error


def _check_complete(path: PathLike, features: int) -> None:
    import pyogrio

    if features and len(pyogrio.read_bounds(path)[0]) != features:
        raise pyogrio.errors.DataLayerError("the file is incomplete")
