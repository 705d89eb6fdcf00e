"""Passes that bring a program down to what code generation accepts."""
