"""Matching calls to variants, passing parameters, and building results: natively and in Python alike."""

import collections
import dataclasses
import functools
import itertools
import pickle
import signal
import sys
import tracemalloc
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from test_runtime_support import ADD, NOTHING, VECTOR, Compiled, kernel, python_frames

from volte.codegen.kernel import FailureSite
from volte.errors import CompileError, Failure, Location
from volte.runtime import dispatch
from volte.runtime.planning import slot_count
from volte.signature import (
    DTYPES,
    ArrayLeaf,
    Call,
    Fixed,
    Input,
    Node,
    NumberLeaf,
    Output,
    Source,
    assemble,
)

Point = collections.namedtuple("Point", "x y")
WORDS = ArrayLeaf(np.dtype("i8"), 1)


@dataclasses.dataclass
class State:
    x: object
    y: object


@dataclasses.dataclass(slots=True)
class SlottedState:
    x: object
    y: object


def count_slots(pattern):
    if isinstance(pattern, Node):
        return sum(map(count_slots, pattern.children))
    return 0 if isinstance(pattern, Fixed) else slot_count(pattern)


def echo_kernel(patterns, earlier):
    count = sum(map(count_slots, patterns))
    return kernel(f"""
        %copy = call ptr @volte_allocate(ptr %context, i64 {8 * count})
        call void @llvm.memcpy.p0.p0.i64(ptr %copy, ptr %parameters, i64 {8 * count}, i1 false)
        store ptr %copy, ptr %o0
        store i64 {count}, ptr %o1
        ret i32 0
    """)


def echo(**options):
    """A function that returns its own parameter block."""
    return Compiled(echo_kernel, [WORDS], **options)


def read_only(array):
    view = array.view()
    view.flags.writeable = False
    return view


def misaligned(count):
    return np.zeros(8 * count + 1, np.uint8)[1:].view(np.float64)


def failing(body="", dtypes=()):
    site = FailureSite(Failure(IndexError, " ".join(["{}"] * len(dtypes))), dtypes, Location("a.py", 3, "f"))
    fail = f"call void @volte_fail(ptr %context, i64 0, ptr %parameters, i64 {len(dtypes)})\nret i32 1"
    return kernel(f"{body}\n{fail}", sites=(site,))


def test_each_kind_of_call_gets_one_variant_and_runs_without_python():
    x = np.arange(12.0).reshape(3, 4)
    values = [
        *(x, x[0], np.array(1.0), x.astype("f4"), x.T, x[::-1, ::2], np.broadcast_to(1.0, (2,))),
        *(1, 2.5, True, np.float64(2), np.int64(3), 2**70, None, "wrap", "clip", len),
        *((), (x, 1), (x, 1, 1), [x, 1], [x], [], Point(x, 1), State(x, 1), SlottedState(x, 1)),
        *({"x": x, "y": 1}, {"y": x, "x": 1}, {"x": x}, {1: x}, {True: x}, {"a": [(x, {"b": 2.0})]}),
    ]
    function = echo()
    first = [function(value).tolist() for value in values]
    assert len(function.requests) == len(values)
    assert [function(value).tolist() for value in values] == first
    assert [function._measure((value,), {}).result.tolist() for value in values] == first
    assert len(function.requests) == len(values)
    assert [python_frames(function, value) for value in values] == [0] * len(values)


def test_the_parameter_block():
    x = np.zeros((3, 4))
    function = echo()
    for _ in range(2):
        assert function(x, -7, x[::-1, 1::2]).tolist() == [
            *(x.ctypes.data, 3, 4, -7),
            *(x.ctypes.data + 8, 11, 8, 3, 2, -4, 2),
        ]


def test_equal_values_share_a_variant():
    function = Compiled(NOTHING)
    function(np.zeros(2, np.int64), "ab", slice(1, 2), 1)
    copy = pickle.loads(pickle.dumps(np.zeros(5, np.longlong)))
    function(read_only(copy), "".join("ab"), slice(1, 2), -(2**63))
    assert len(function.requests) == 1
    function(copy, "ab", slice(1, 3), 1)
    function(copy, "ab", slice(1, 2), 2**63)
    assert len(function.requests) == 3


def test_an_added_attribute_is_noticed():
    function, state = Compiled(NOTHING), State(1, 2)
    function(state)
    state.z = 3
    function(state)
    assert len(function.requests) == 2


def test_writability():
    x = np.zeros(3)
    for function, first, second in [(echo(written=[0]), x, read_only(x)), (echo(), read_only(x), x)]:
        function(first)
        function(second)
        assert len(function.requests) == 2


def test_array_subclasses_do_not_slip_through():
    function = Compiled(NOTHING)
    function(np.zeros(3))
    with pytest.raises(CompileError, match="MaskedArray"):
        function(np.ma.zeros(3))


def test_numbers_of_every_type_go_in_and_come_out():
    values = (True, -5, 2.5, False, *(dtype.type(3) for dtype in DTYPES))
    copy = f"call void @llvm.memcpy.p0.p0.i64(ptr %outputs, ptr %parameters, i64 {8 * len(values)}, i1 false)"
    function = Compiled(kernel(f"{copy}\nret i32 0"), [NumberLeaf(type(value)) for value in values])
    for _ in range(2):
        assert [(type(value), value) for value in function(*values)] == [(type(v), v) for v in values]


def test_recipes():
    parts = (Output(0), Call(None, (Output(0), Input(1))), Fixed("text"))
    function = Compiled(ADD, [VECTOR], Call(functools.partial(assemble, dict, ("a", "b", "c")), parts))
    x, y = np.ones(3), np.arange(3.0)
    for _ in range(2):
        result = function(x, y)
        assert result["a"].tolist() == [1, 2, 3] and result["c"] == "text"
        assert result["b"][0] is result["a"] and result["b"][1] is y


def test_keywords():
    function = Compiled(ADD, [VECTOR])
    x = np.ones(3)
    assert [function(x, self=x).sum() for _ in range(3)] == [6, 6, 6] and len(function.requests) == 1


def test_wrappers_and_copies_do_not_inherit_variants():
    x, function = np.ones(3), Compiled(ADD, [VECTOR])
    function(x, x)
    assert functools.update_wrapper(Compiled(NOTHING), function)._variants == ()
    copy = pickle.loads(pickle.dumps(function))
    assert copy._variants == () and copy(x, x).sum() == 6


def test_a_call_too_large_for_the_stack():
    function, numbers = echo(), list(range(4096))
    assert function(numbers).tolist() == function(numbers).tolist() == numbers


def test_captures_are_read_at_every_call():
    names, cell, holder = {"a": 1}, types.CellType(np.zeros(2)), types.SimpleNamespace()
    sources = [Source(names, "a"), Source(cell, "b"), Source(holder, "c"), Source(names, "d")]
    code = kernel("%sum = add i64 %p0, %p2\nstore i64 %sum, ptr %o0\nret i32 0")
    function = Compiled(code, [NumberLeaf(int)], Call(None, (Output(0), Input(1))), sources=sources)
    assert function()[0] == 3
    names["a"], cell.cell_contents = 10, np.zeros(5)
    assert function()[0] == 15 and function()[1] is cell.cell_contents
    assert python_frames(function) == 0 and len(function.requests) == 1
    holder.c = len
    function()
    names["d"] = len
    function()
    del names["d"], holder.c
    function()
    assert [earlier for _, earlier in function.requests] == [0, 1, 2]


def test_a_capture_that_never_holds_still_is_an_error():
    class Restless:
        value = property(lambda self: object())

    with pytest.raises(RuntimeError, match="changes at every look"):
        Compiled(NOTHING, sources=[Source(Restless(), "value")])()


def test_a_failed_guard_moves_on_to_the_next_variant():
    def only_for(patterns, earlier):
        test = f"%suits = icmp eq i64 %p0, {earlier}\n%status = select i1 %suits, i32 0, i32 2"
        return kernel(f"{test}\nstore i64 {10 * earlier}, ptr %o0\nret i32 %status")

    function = Compiled(only_for, [NumberLeaf(int)])
    assert [function(n) for n in (0, 1, 2, 1, 0, 2)] == [0, 10, 20, 10, 0, 20]
    assert python_frames(function, 2) == 0
    with pytest.raises(RuntimeError, match="internal error"):
        function(7)
    assert len(function._variants) == 3


def test_failures_carry_their_values_and_location():
    function = Compiled(failing(dtypes=tuple(map(np.dtype, ("i8", "f4", "i1", "?")))))
    for _ in range(2):
        with pytest.raises(IndexError) as caught:
            function(-3, np.float32(0.5), np.int8(-2), True)
        assert str(caught.value) == "-3 0.5 -2 True" and '"a.py", line 3' in caught.value.__notes__[0]


@pytest.mark.parametrize(
    "make", [misaligned, lambda n: np.zeros(n, ">f8"), lambda n: np.zeros(n, "f8,i1")["f0"]]
)
def test_unaddressable_arrays_are_copied_in_and_back(make):
    write = "%data = load ptr, ptr %s0\nstore double 5.0, ptr %data"
    function = Compiled(kernel(f"{write}\nret i32 0"), result=Input(0), written=[0])
    function(np.zeros(3))
    x = make(3)
    assert function(x) is x and x.tolist() == [5, 0, 0] and len(function.requests) == 1
    x = make(3)
    with pytest.raises(IndexError):
        Compiled(failing(write), written=[0])(x)
    assert x.tolist() == [5, 0, 0]


def test_overlapping_arrays_share_a_span():
    x, y = np.zeros(10), np.zeros(10)
    start = x.ctypes.data
    function = echo(written=[0])
    function(x, y, y)
    assert function(x[1:6], x[3:], y).tolist()[:10] == [start + 8, 9, 0, 5, 1, start + 8, 9, 2, 7, 1]
    assert [len(groups) for groups, _ in function.requests] == [0, 0, 2]
    assert function(x, x, y).tolist()[:10] == [start, 10, 0, 10, 1] * 2
    assert len(function(x[:5], x[5:], y)) == 6
    assert len(function.requests) == 3
    assert len(function(x, x[1:], x[2:])) == 15
    assert len(function(x, y, x[2:])) == 12


def test_a_grouped_variant_is_not_given_separate_arrays():
    x, function = np.zeros(4), echo(written=[0])
    assert [len(function(x, other)) for other in (x, np.zeros(4), x)] == [10, 4, 10]


def test_an_argument_may_overlap_a_capture():
    x = np.zeros(4)
    function = Compiled(NOTHING, written=[0], sources=[Source({"x": x}, "x")])
    function(np.zeros(3))
    function(view := x[1:])
    assert function.requests[-1][0] == {id(view): 0, id(x): 0}


@pytest.mark.parametrize(("written", "grouped"), [([], 0), ([0], 0), ([0, 1], 2)])
def test_interleaved_arrays_are_grouped_only_if_both_are_written(written, grouped):
    x, function = np.zeros(10), Compiled(NOTHING, written=written)
    for _ in range(2):
        function(x[::2], x[1::2])
    assert [len(groups) for groups, _ in function.requests] == ([0, 2] if grouped else [0])


def test_overlap_that_cannot_be_compiled_is_refused():
    x, function = np.zeros(8), Compiled(NOTHING, written=[0])
    function(as_strided(x, (2, 3), (24, 16)), np.zeros(2))
    for arguments, cause in [
        ((x, x.view(np.int64)), "dtypes differ"),
        ((x, x.view(">f8")), "byte-swapped"),
        ((as_strided(x, (2, 3), (16, 16)), np.zeros(2)), "several of its elements"),
        ((as_strided(x, (4,), (0,)), 1), "several of its elements"),
    ]:
        with pytest.raises(CompileError, match=cause):
            function(*arguments)


def test_a_written_array_is_taken_exactly_when_its_elements_are_distinct():
    x, function = np.zeros(100), Compiled(NOTHING, written=[0])
    for shape in [(1, 3), (2, 2), (3, 2)]:
        for steps in itertools.product(range(-2, 5), repeat=2):
            view = as_strided(x[50:], shape, [8 * step for step in steps])
            if len({np.dot(index, steps) for index in np.ndindex(shape)}) == view.size:
                function(view)
            else:
                with pytest.raises(CompileError):
                    function(view)
    assert python_frames(function, x.reshape(10, 10)[1:-1, ::-2].T) == 0


def test_the_oldest_variants_are_dropped_even_during_their_own_call(monkeypatch):
    monkeypatch.setattr(dispatch, "MOST_VARIANTS", 2)
    pending = []

    def finish():
        while pending:
            function(pending.pop())
        return "done"

    function = Compiled(NOTHING, result=Call(None, (Call(finish, ()), Fixed("still here"))))
    function("a")
    pending += ["b", "c", "d"]
    assert function("a") == ("done", "still here") and len(function._variants) == 2


def test_many_threads_compile_each_variant_once():
    function = Compiled(ADD, [VECTOR])

    def call(n):
        x = np.full(n, float(n))
        return all((function(x, x, str(n % 3)) == 2 * n).all() for _ in range(100))

    with ThreadPoolExecutor(6) as executor:
        assert all(executor.map(call, range(12)))
    assert len(function.requests) == 3


def test_the_gil_is_released():
    # Raises the first flag, and waits for the second.
    wait = kernel("""
        %first = load ptr, ptr %s0
        %second = getelementptr i64, ptr %first, i64 1
        store atomic i64 1, ptr %first seq_cst, align 8
        br label %wait
        wait:
        %flag = load atomic i64, ptr %second seq_cst, align 8
        %raised = icmp ne i64 %flag, 0
        br i1 %raised, label %done, label %wait
        done:
        ret i32 0
    """)
    function = Compiled(wait, written=[0])
    with ThreadPoolExecutor(1) as executor:
        for _ in range(2):
            flags = np.zeros(2, np.int64)
            future = executor.submit(function, flags)
            while not (flags[0] or future.done()):
                pass
            flags[1] = 1
            future.result()


def test_nothing_leaks():
    x, number, text, names = np.ones(3), 1234.5, "".join("text"), {"y": np.ones(2)}
    tree = {"a": [number, State(x, text)]}
    recipe = Call(max, (Input(2), Input(2)))
    function = Compiled(ADD, [VECTOR], Call(None, (Output(0), recipe)), sources=[Source(names, "y")])
    broken = Compiled(failing("call ptr @volte_allocate(ptr %context, i64 1000)"))
    watched = [x, x.dtype, number, text, tree, tree["a"], names["y"], function, dispatch.DECLINED]

    def calls(count):
        for _ in range(count):
            function(x, x, {"a": [number, State(x, "other")]})
            function(x, x, tree)
            function(x, x, key=number)
            try:
                broken(x)
            except IndexError:
                pass

    def state():
        return [sys.getrefcount(value) for value in watched], dispatch.core().heap.created

    calls(10)
    before = state()
    tracemalloc.start()
    calls(2000)
    grown = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert state() == before and grown < 20_000


def test_a_poll_runs_signal_handlers_and_passes_on_what_they_raise():
    polls_for_ever = kernel(
        """
        br label %again
        again:
        %status = call i32 @volte_poll(ptr %context)
        %goes_on = icmp eq i32 %status, 0
        br i1 %goes_on, label %again, label %stopped
        stopped:
        ret i32 %status
        """
    )
    function, seen = Compiled(polls_for_ever), []
    function._variants = (function._new_variant((), 0, None)[0],)

    def handler(number, frame):
        seen.append(Compiled(ADD, [VECTOR])(np.ones(1), np.ones(1))[0])
        if len(seen) == 3:
            raise KeyboardInterrupt
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.01)

    previous = signal.signal(signal.SIGVTALRM, handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.01)
        with pytest.raises(KeyboardInterrupt):
            function()
    finally:
        signal.signal(signal.SIGVTALRM, previous)
    assert seen == [2, 2, 2]
