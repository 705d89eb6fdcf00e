"""Inverses, as a transform from IR to IR."""
