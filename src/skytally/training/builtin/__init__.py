"""Training the built-in network. Only `images` and `recipe` import without torch."""
