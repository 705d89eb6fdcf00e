"""Lowered IR to LLVM text."""
