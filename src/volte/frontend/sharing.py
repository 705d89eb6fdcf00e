"""Which sites make their values in which heap; see `heaps`. Each refused evaluation teaches the next."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import NamedTuple


class Site(NamedTuple):
    place: Hashable
    is_last_resort: bool
    """Whether writing loops out is tried first. That gives faster code for arrays, and simpler code for transforms."""


class Sharing:
    def __init__(self) -> None:
        self.groups: dict[Site, Site] = {}
        """For each site that uses a heap, the one that stands for all that use the same."""
        self._wishes: list[list[Site]] = []

    def want(self, sites: Iterable[Site]) -> None:
        """These sites should use a heap, and the same one."""
        if wish := list(sites):
            self._wishes.append(wish)

    @property
    def has_last_resort(self) -> bool:
        return any(site.is_last_resort for wish in self._wishes for site in wish)

    def grant(self, last_resorts: bool) -> bool:
        """Whether the wishes so far change anything."""
        before = dict(self.groups)
        for wish in self._wishes:
            if last_resorts or not any(site.is_last_resort for site in wish):
                joined = [self.groups.setdefault(site, site) for site in wish]
                if len(set(joined)) > 1:
                    self.groups = {
                        site: joined[0] if group in joined else group for site, group in self.groups.items()
                    }
        return self.groups != before
