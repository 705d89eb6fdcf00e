"""Python syntax to IR."""
