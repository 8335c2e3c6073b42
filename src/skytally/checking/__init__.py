"""Checking counts by eye: where to look first, and applying what was corrected."""
