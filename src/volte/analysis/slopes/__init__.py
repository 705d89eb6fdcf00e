"""Bounds on how a region's result changes with one of its inputs, called x throughout.

    regions.py, operations.py, summaries.py     IR to forms
    forms.py, elementary.py                     the expressions
    ranges.py, polynomials.py                   their values, under what is known
    changes.py                                  their slopes, in one pass
    search.py                                   sharper slopes, by cases and bisection

A bound can be too wide, but none is ever wrong. For index expressions alone, `index_slopes.py` is much faster.
"""

from volte.analysis.slopes.questions import Question, region_slope, strict_direction
from volte.analysis.slopes.search import Effort

__all__ = ["Effort", "Question", "region_slope", "strict_direction"]
