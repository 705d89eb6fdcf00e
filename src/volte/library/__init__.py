"""NumPy, `math` and the builtins, written in the language that the front end compiles."""
