"""What a run finds: each scene's result, and the vehicles of all its scenes."""
