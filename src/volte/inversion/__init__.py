"""Inversion: solves a program for some of its inputs. `transform.py` is the way in."""
