"""Volte compiles ordinary Python and NumPy: forwards, backwards and in reverse."""
