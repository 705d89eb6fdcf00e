"""Passes that keep a program's meaning and its level."""
