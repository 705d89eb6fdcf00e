"""Inversion: solves a program for some of its inputs. `transform.py` is the way in.

preparation.py, nests.py            put the program into shape
totality.py                         makes it safe to run on any candidate
scheduler.py, backward.py           order its equations into a `plan.py`
rules.py and the two beside it      solve one op for one operand
untangling.py                       picks a method for a block on which those are stuck:
    algebra.py, bits.py, congruences.py         closed forms
    numerals.py, lookups.py, repeats.py         digits, tables, and elements that are read several times
    cases.py, trips.py, sweeps.py               branches, `while` loops and scans
    reductions.py, bins.py, guesses.py          products, sums, normalisations, sorting, custom rules and FFTs
    roots.py, systems.py, bands.py              numerical searches
emission.py, parameters.py          turn a plan into the inverse, and into the function for its parameters
choosers.py, verdict.py             where slots come from, and what guards add up to
reversible.py                       gradients of loops that keep no tape
"""
