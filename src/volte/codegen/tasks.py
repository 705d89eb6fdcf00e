"""Threaded loops. The loop becomes a function of its own, which runs one chunk of the iterations.

How many chunks there are depends only on the sizes and the number of threads, and partial reductions are
joined in the order of their chunks. So a call gives the same bits whichever thread took which.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from volte.analysis.accesses import in_memory
from volte.codegen import operations
from volte.codegen.control import Totals, run_range
from volte.codegen.emitter import Emitter
from volte.codegen.memory import allocated, byte_size
from volte.codegen.text import CONTEXT, Code, Value, Variable, literal, stored_name, word
from volte.ir import nodes
from volte.ir.index import Index, product
from volte.ir.types import element_of, is_array, shape_of, variables_of
from volte.ir.values import BOOL, Var
from volte.lowering.schedule import LEAST_THREADED_WORK, threading_work

CHUNKS_PER_THREAD = 8
"""At most. Several let a thread that is early take over from one that is late."""
WORK_PER_CHUNK = 2 * LEAST_THREADED_WORK
WORK_PER_COPIED_ELEMENT = 200
MOST_CHUNKS = 256
STATUS = literal(0, "i32")


def emit_loop(emitter: Emitter, op: nodes.Loop) -> None:
    initial, count = emitter.parts(op.carries, op.initial), emitter.index(op.count)
    if op.schedule.threaded:
        emitter.bind(op.results, _run_threaded(emitter, op, count, initial))
    else:
        emitter.bind(op.results, run_range(emitter, op, word(0), count, initial))


def _run_threaded(emitter: Emitter, op: nodes.Loop, count: Value, initial: Sequence[Value]) -> list[Value]:
    code, totals = emitter.code, Totals(emitter.code, op)
    chunks = _chunks(emitter, op, count)
    partials = code.reserve(f"[{MOST_CHUNKS * len(_partial_positions(op))} x i64]")
    needed = _needed(emitter, op)
    passed = [count, chunks, partials, *initial, *(emitter.values[var] for var in needed)]
    record = "{" + ", ".join(value.type for value in passed) + "}"
    environment = code.reserve(record)
    for k, value in enumerate(passed):
        code.line(f"store {value}, {_field(code, record, environment, k)}")

    task = _define_task(emitter, op, record, passed, needed)
    status = Variable(code, STATUS)
    for alone in code.either(code.binary("icmp eq", chunks, 1)):
        if alone:
            status.set(code.call(task, STATUS, CONTEXT, environment, word(0)))
        else:
            status.set(code.call("volte_parallel", STATUS, CONTEXT, f"ptr @{task}", environment, chunks))
    code.pass_on_failure(status.get())

    finals = [Variable(code, value) for value in initial]
    with code.counting(Variable(code, word(0)), chunks) as (chunk, _):
        found = list(initial)
        for k, place in _partial_places(code, op, partials, chunk).items():
            found[k] = code.load(initial[k].element, place)
        for k, operator in _accumulated(op).items():
            with code.when(code.binary("icmp ne", chunk, 0)):
                _merge_copy(emitter, op.carries[k], operator, initial[k], found[k])
        for final, value in zip(
            finals, totals.combined([final.get() for final in finals], found), strict=True
        ):
            final.set(value)
    return [final.get() for final in finals]


def _chunks(emitter: Emitter, op: nodes.Loop, count: Value) -> Value:
    """One, or a multiple of the number of threads if there are enough iterations."""
    code = emitter.code
    estimate = emitter.index(threading_work(op))
    chunks = Variable(code, word(1))
    with code.when(code.binary("icmp uge", estimate, LEAST_THREADED_WORK)):
        threads = code.call("volte_threads", word(0), CONTEXT)
        threads = code.intrinsic("umin", threads, code.binary("udiv", estimate, LEAST_THREADED_WORK // 2))
        each = code.binary("udiv", code.binary("udiv", estimate, WORK_PER_CHUNK), threads)
        each = code.intrinsic("umin", code.intrinsic("umax", each, word(1)), word(CHUNKS_PER_THREAD))
        wanted = code.select(code.binary("icmp eq", threads, 1), threads, code.binary("mul", threads, each))
        most = code.intrinsic("smin", code.binary("sdiv", count, op.schedule.lanes), word(MOST_CHUNKS))
        for k in _accumulated(op):
            # Each chunk but the first fills and merges a copy of the array, which the work must dwarf.
            price = emitter.index((product(shape_of(op.carries[k])) + 1) * WORK_PER_COPIED_ELEMENT)
            most = code.intrinsic(
                "smin", most, code.intrinsic("umin", threads, code.binary("udiv", estimate, price))
            )
        chunks.set(code.intrinsic("smax", code.intrinsic("smin", wanted, most), word(1)))
    return chunks.get()


def _needed(emitter: Emitter, op: nodes.Loop) -> list[Var]:
    """What the body mentions, and what its addresses and releases depend on."""
    arrays = [
        var for part in op.body.walk() for var in in_memory((*part.operands, *part.results)) if is_array(var)
    ]
    sizes = [size for array in arrays for size in shape_of(array)]
    mentioned = op.body.free | variables_of(sizes)
    mentioned |= variables_of(map(emitter.unit.facts.resolve, [*sizes, *_index_operands(op)]))
    mentioned |= {argument for array in arrays for argument in emitter.unit.buffers.arguments(array)}
    local = op.body.defined.union(*(region.defined for part in op.body.walk() for region in part.regions))
    return sorted(mentioned - local, key=lambda var: var.order)


def _index_operands(op: nodes.Loop) -> list[Index]:
    return [
        index
        for part in op.body.walk()
        if isinstance(part, nodes.Read | nodes.Update)
        for index in part.indices
    ]


def _field(code: Code, record: str, environment: Value, number: int) -> Value:
    return code.assign("ptr", 1, f"getelementptr {record}, {environment}, i32 0, i32 {number}")


def _partial_positions(op: nodes.Loop) -> list[int]:
    """The carries of which each chunk leaves a part: a number, or the pointer to its copy of an array."""
    return [k for k, operator in enumerate(op.schedule.reductions or ()) if operator]


def _accumulated(op: nodes.Loop) -> dict[int, str]:
    operators = enumerate(op.schedule.reductions or ())
    return {k: operator for k, operator in operators if operator and is_array(op.carries[k])}


def _partial_places(code: Code, op: nodes.Loop, partials: Value, chunk: Value) -> dict[int, Value]:
    positions = _partial_positions(op)
    row = code.offset(partials, f"[{len(positions)} x i64]", chunk)
    return {k: code.offset(row, "i64", word(slot)) for slot, k in enumerate(positions)}


def _sweep(emitter: Emitter, array: Var) -> Iterator[tuple[Value, int]]:
    """For a `for` statement whose body handles so many elements at this position: vectors, then single ones."""
    code = emitter.code
    counter, size = Variable(code, word(0)), emitter.index(product(shape_of(array)))
    for lanes in (8, 1):
        with code.counting(counter, code.binary("sub", size, lanes - 1), lanes) as (position, _):
            yield position, lanes


def _new_copy(emitter: Emitter, array: Var, operator: str) -> Value:
    code, type = emitter.code, element_of(array)
    copy = allocated(code, "volte_allocate", byte_size(emitter, array))
    for position, lanes in _sweep(emitter, array):
        value = operations.identity(operator, type, lanes)
        value = code.convert("zext", value, "i8") if type is BOOL else value
        code.line(f"store {value}, {code.offset(copy, value.element, position)}, align 1")
    return copy


def _merge_copy(emitter: Emitter, array: Var, operator: str, target: Value, copy: Value) -> None:
    code, type = emitter.code, element_of(array)
    for position, lanes in _sweep(emitter, array):
        like = Value(stored_name(type), lanes, "")
        places = [code.offset(pointer, like.element, position) for pointer in (target, copy)]
        old, new = (code.like(like, f"load {like.type}, {place}, align 1") for place in places)
        code.line(f"store {operations.apply(code, operator, type, old, new)}, {places[0]}, align 1")
    code.call("volte_release", None, CONTEXT, copy)


def _define_task(
    caller: Emitter, op: nodes.Loop, record: str, passed: Sequence[Value], needed: Sequence[Var]
) -> str:
    emitter = Emitter(caller.unit)
    code, environment, chunk = emitter.code, Value("ptr", 1, "%environment"), Value("i64", 1, "%chunk")
    count, chunks, partials, *rest = (
        # A constant is worth more than its copy in the record.
        code.load(value.element, _field(code, record, environment, k))
        if value.text.startswith("%")
        else value
        for k, value in enumerate(passed)
    )
    initial = rest[: len(op.carries)]
    emitter.values.update(zip(needed, rest[len(op.carries) :], strict=True))

    lanes = op.schedule.lanes
    vectors = code.binary("udiv", code.intrinsic("smax", count, word(0)), lanes)
    following = code.binary("add", chunk, 1)
    start, stop = (
        code.binary("mul", code.binary("udiv", code.binary("mul", vectors, number), chunks), lanes)
        for number in (chunk, following)
    )
    stop = code.select(code.binary("icmp eq", following, chunks), count, stop)
    for k, operator in _accumulated(op).items():
        own = Variable(code, initial[k])
        with code.when(code.binary("icmp ne", chunk, 0)):
            own.set(_new_copy(emitter, op.carries[k], operator))
        initial[k] = own.get()
    finals = run_range(emitter, op, start, stop, Totals(code, op).starting(initial, 1))
    for k, place in _partial_places(code, op, partials, chunk).items():
        code.line(f"store {finals[k]}, {place}")

    module = caller.unit.module
    symbol = f"{caller.unit.symbol}.task.{len(module.globals)}"
    module.globals[symbol] = code.finish(
        f"internal i32 @{symbol}({CONTEXT}, {environment}, {chunk}) noinline"
    )
    return symbol
