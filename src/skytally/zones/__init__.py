"""Car parks and roads: reading them, assigning vehicles to them, and their table."""
