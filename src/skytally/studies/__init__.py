"""Studies: a grid of models, trained and scored as the papers do."""
