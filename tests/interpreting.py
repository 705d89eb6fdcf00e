"""A function that can be transformed, and whose own calls need no native code."""

from support import interpreted

from volte.api.compiled import Compiled


class Interpreted(Compiled):
    def __call__(self, *args):
        return interpreted(self._function)(*args)
