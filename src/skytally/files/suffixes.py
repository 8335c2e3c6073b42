"""What a file's ending says that it is."""

GEO_SUFFIXES = (".tif", ".tiff", ".vrt", ".jp2")
PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp")
IMAGE_SUFFIXES = (*PICTURE_SUFFIXES, *GEO_SUFFIXES)
RASTER_SUFFIXES = (*GEO_SUFFIXES, ".img", ".ntf", ".nitf")
"""The formats in which scenes are delivered."""
SCENE_SUFFIXES = (*RASTER_SUFFIXES, *PICTURE_SUFFIXES)
VECTOR_SUFFIXES = (".gpkg", ".geojson", ".shp", ".fgb", ".kml", ".kmz", ".parquet", ".geoparquet")
"""Those that are vector files for certain, as a `.json`, `.csv` or `.zip` need not be."""
