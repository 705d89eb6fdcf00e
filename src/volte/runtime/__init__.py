"""Loading and calling native code, and what that code calls."""
