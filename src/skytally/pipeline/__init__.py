"""From scene sources to scene results. This is the only package that schedules work."""
