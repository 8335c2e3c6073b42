"""Car parks and roads: reading them, assigning vehicles to them, and their figures."""

from skytally.zones.assignment import assign_vehicles
from skytally.zones.read import read_zones
from skytally.zones.zones import Zones

__all__ = ["Zones", "assign_vehicles", "read_zones"]
