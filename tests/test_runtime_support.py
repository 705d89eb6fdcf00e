"""Hand-written kernels for the runtime's tests, and a dispatcher that needs no front end."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from volte.codegen.kernel import RUNTIME_DECLARATIONS, Kernel
from volte.runtime import Dispatcher, Program
from volte.signature import ArrayLeaf, Call, Capture, Layout, Output, describe

VECTOR = ArrayLeaf(np.dtype("f8"), 1)


def kernel(body, extra="", sites=(), slots=12):
    """In `body`, `%p0`... hold the first `slots` parameters as words, and `%o0`... point to the outputs."""
    loads = "".join(
        f"%s{i} = getelementptr i64, ptr %parameters, i64 {i}\n%p{i} = load i64, ptr %s{i}\n"
        for i in range(slots)
        if f"%p{i}" in body or f"%s{i}" in body
    )
    places = "".join(f"%o{i} = getelementptr i64, ptr %outputs, i64 {i}\n" for i in range(slots))
    heading = "define i32 @kernel(ptr %context, ptr %parameters, ptr %outputs) {\nentry:\n"
    return Kernel("kernel", f"{RUNTIME_DECLARATIONS}{extra}\n{heading}{loads}{places}{body}\n}}", sites)


def loop(name, count, body):
    """Runs `body` with `%name` from 0 to `count`."""
    return f"""
    %{name}.counter = alloca i64
    store i64 0, ptr %{name}.counter
    br label %{name}.head
    {name}.head:
    %{name} = load i64, ptr %{name}.counter
    %{name}.next = add i64 %{name}, 1
    store i64 %{name}.next, ptr %{name}.counter
    %{name}.more = icmp slt i64 %{name}, {count}
    br i1 %{name}.more, label %{name}.body, label %{name}.done
    {name}.body:
    {body}
    br label %{name}.head
    {name}.done:
    """


class Compiled(Dispatcher):
    """`code` is a kernel, or makes one from the argument patterns and the count of earlier variants."""

    def __init__(self, code, outputs=(), result=None, written=(), sources=()):
        super().__init__()
        self.code, self.outputs, self.written, self.sources = code, tuple(outputs), written, sources
        everything = Call(None, tuple(map(Output, range(len(outputs)))))
        self.result = result or (Output(0) if len(outputs) == 1 else everything)
        self.requests = []

    def _bind(self, args, kwargs):
        return (*args, kwargs) if kwargs else args

    def _compile(self, arguments, groups, earlier):
        self.requests.append((dict(groups), earlier))
        patterns = tuple(describe(value, "x", groups) for value in arguments)
        captures = tuple(Capture(source, describe(source.read(), "y", groups)) for source in self.sources)
        code = self.code if isinstance(self.code, Kernel) else self.code(patterns, earlier)
        return Program(code, Layout(patterns, captures, frozenset(self.written), self.outputs, self.result))


def python_frames(function, *args):
    """How many Python functions run during the call."""
    events = []
    sys.setprofile(lambda frame, event, argument: events.append(event))
    try:
        function(*args)
    finally:
        sys.setprofile(None)
    return events.count("call")


def run_script(text, **environment):
    path = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    finished = subprocess.run(
        [sys.executable, "-c", text],
        env=os.environ | {"PYTHONPATH": path} | environment,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert finished.returncode == 0, finished.stderr
    return finished.stdout.strip()


# (a, b) -> a + b, for dense float64 vectors
ADD = kernel(
    """
    %bytes = mul i64 %p1, 8
    %sum = call ptr @volte_allocate(ptr %context, i64 %bytes)
    %a = inttoptr i64 %p0 to ptr
    %b = inttoptr i64 %p2 to ptr
    """
    + loop(
        "i",
        "%p1",
        """
        %ai = getelementptr double, ptr %a, i64 %i
        %bi = getelementptr double, ptr %b, i64 %i
        %si = getelementptr double, ptr %sum, i64 %i
        %x = load double, ptr %ai
        %y = load double, ptr %bi
        %z = fadd double %x, %y
        store double %z, ptr %si
        """,
    )
    + "store ptr %sum, ptr %o0\nstore i64 %p1, ptr %o1\nret i32 0"
)
NOTHING = kernel("ret i32 0")
