"""Imagery as 8-bit RGB at a known pixel size, read window by window."""

from skytally.imagery.grid import Grid, Rect
from skytally.imagery.opening import open_scene
from skytally.imagery.scene import Chip, Scene

__all__ = ["Chip", "Grid", "Rect", "Scene", "open_scene"]
