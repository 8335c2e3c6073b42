"""A module per command, with its result type. They join the other packages, and hold no rules."""
