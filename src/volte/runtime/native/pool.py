"""The thread pool behind `volte_parallel`.

One loop at a time has the pool; any other, nested or concurrent, runs its chunks itself. The caller
takes seat 0, and deals each seat a contiguous share of the chunks, the same at every step of a time
loop, so that data stays in one core's cache. A thread runs its own share from the front, then steals
from the backs of the others. The caller waits only for chunks that have been claimed, so a worker
that is asleep, or was never started, delays nothing.

A share is one word, claimed from by compare-and-swap. The loop cannot end while a claimed chunk is
unfinished, so the job's fields are read only after a claim: then a worker that was held up since an
earlier loop cannot act on stale ones.
"""

from __future__ import annotations

from volte.codegen.kernel import FAILED
from volte.runtime.dialect import (
    NULL,
    WORD,
    Record,
    Words,
    atomic_add,
    atomic_exchange,
    atomic_load,
    call_generated,
    compare_and_swap,
    inline,
    stack_bytes,
    static,
    store_release,
)
from volte.runtime.native.allocator import adopt_block
from volte.runtime.native.context import Call, Context
from volte.runtime.native.heap import class_of, recover_heap_after_fork
from volte.runtime.native.libc import (
    PTHREAD_OBJECT_BYTES,
    memset,
    pthread_attr_destroy,
    pthread_attr_init,
    pthread_attr_setstacksize,
    pthread_cond_init,
    pthread_cond_signal,
    pthread_cond_wait,
    pthread_create,
    pthread_mutex_init,
    pthread_mutex_lock,
    pthread_mutex_unlock,
    relax,
    usleep,
)
from volte.runtime.native.polling import volte_poll

MOST_THREADS = 1024
WORKER_STACK_BYTES = 8 << 20
SPINS_BEFORE_SLEEP = 20_000
"""About half a millisecond: several times what waking a thread costs."""
SPINS_BEFORE_NAPPING = 10 * SPINS_BEFORE_SLEEP
NAP_MICROSECONDS = 50

# A share holds, from its lowest bit: its first unclaimed chunk, its end, and the job's number of seats.
CHUNK_BITS = 24
MOST_CHUNKS = (1 << CHUNK_BITS) - 1
ONE_FROM_THE_END = 1 << CHUNK_BITS
SEATS_SHIFT = 2 * CHUNK_BITS


class Seat(Record):
    share: int
    asleep: int
    padding: Words = inline(14 * WORD)
    mutex: Words = inline(PTHREAD_OBJECT_BYTES)
    wakeup: Words = inline(PTHREAD_OBJECT_BYTES)


class Pool(Record):
    """The fields lie on three pairs of cache lines, by who writes them and when."""

    threads: int
    busy: int
    workers: int
    after_settings: Words = inline(13 * WORD)
    call: Call
    task: int
    environment: int
    first_chunk: int
    status: int
    after_job: Words = inline(11 * WORD)
    unfinished: int
    after_count: Words = inline(15 * WORD)
    seats: Words = inline(MOST_THREADS * Seat.BYTES)


POOL = static("volte_pool", Pool)


def volte_begin_call(call: Call) -> None:
    call.threads = max(atomic_load(POOL.threads), 1)
    call.context.call = call


def volte_parallel(context: Context, task: int, environment: int, chunks: int) -> int:
    call = context.call
    if chunks < 2 or call.threads < 2 or atomic_load(POOL.busy) or atomic_exchange(POOL.busy, 1):
        return run_serially(context, task, environment, chunks)
    status = 0
    if call.team or form_team(call):
        POOL.call = call
        POOL.task = task
        POOL.environment = environment
        POOL.status = 0
        first = 0
        while first < chunks and not status:
            POOL.first_chunk = first
            status = run_job(min(chunks - first, MOST_CHUNKS), call.threads)
            first += MOST_CHUNKS
    else:
        status = run_serially(context, task, environment, chunks)
    store_release(POOL.busy, 0)
    return status


def run_serially(context: Context, task: int, environment: int, chunks: int) -> int:
    for chunk in range(chunks):
        status = call_generated(task, context, environment, chunk)
        if status:
            return status
    return 0


def form_team(call: Call) -> bool:
    """Gives the call a context for each worker."""
    size = (call.threads - 1) * Context.BYTES
    block = adopt_block(call, class_of(size))
    if not block:
        return False
    call.team = memset(block.data, 0, size)
    return True


def run_job(chunks: int, threads: int) -> int:
    seats = min(chunks, threads)
    while POOL.workers < seats - 1 and start_worker(POOL.workers + 1):
        POOL.workers += 1
    POOL.unfinished = chunks
    start = 0
    for number in range(seats):
        end = (number + 1) * chunks // seats
        seat = seat_at(number)
        atomic_exchange(seat.share, start | end << CHUNK_BITS | seats << SEATS_SHIFT)
        if atomic_load(seat.asleep):
            wake(seat)
        start = end
    work(0, seats)
    spins = 0
    while atomic_load(POOL.unfinished):
        if spins < SPINS_BEFORE_NAPPING:
            relax(spins)
            spins += 1
        else:
            usleep(NAP_MICROSECONDS)
            if volte_poll(POOL.call.context):
                store_release(POOL.status, FAILED)
    return POOL.status


def seat_at(number: int) -> Seat:
    return Seat(POOL.seats.address + number * Seat.BYTES)


def has_chunks(share: int) -> bool:
    return share & MOST_CHUNKS < (share >> CHUNK_BITS) & MOST_CHUNKS


def work(number: int, seats: int) -> None:
    """Empties the share of this seat, and then those of the others."""
    for distance in range(seats):
        seat = seat_at((number + distance) % seats)
        finished = 0
        while True:
            share = atomic_load(seat.share)
            # A worker left over from a wider job has no context in this one.
            if not has_chunks(share) or number >= share >> SEATS_SHIFT:
                break
            rest = share + 1
            chunk = share
            if distance:
                rest = share - ONE_FROM_THE_END
                chunk = rest >> CHUNK_BITS
            if compare_and_swap(seat.share, share, rest):
                run_chunk(number, chunk & MOST_CHUNKS)
                finished += 1
        if finished:
            atomic_add(POOL.unfinished, -finished)


def run_chunk(number: int, chunk: int) -> None:
    if atomic_load(POOL.status):
        return
    call = POOL.call
    context = call.context
    if number:
        context = Context(call.team + (number - 1) * Context.BYTES)
        if not context.call:
            context.call = call
            atomic_add(call.helpers, 1)
    status = call_generated(POOL.task, context, POOL.environment, POOL.first_chunk + chunk)
    if status:
        store_release(POOL.status, status)


def start_worker(number: int) -> bool:
    seat = seat_at(number)
    pthread_mutex_init(seat.mutex, NULL)
    pthread_cond_init(seat.wakeup, NULL)
    attributes = stack_bytes(PTHREAD_OBJECT_BYTES)
    pthread_attr_init(attributes)
    pthread_attr_setstacksize(attributes, WORKER_STACK_BYTES)
    error = pthread_create(stack_bytes(WORD), attributes, serve, number)
    pthread_attr_destroy(attributes)
    return not error


def serve(number: int) -> None:
    """The life of a worker."""
    seat = seat_at(number)
    spins = 0
    while True:
        share = atomic_load(seat.share)
        if has_chunks(share):
            work(number, share >> SEATS_SHIFT)
            spins = 0
        elif spins < SPINS_BEFORE_SLEEP:
            relax(spins)
            spins += 1
        else:
            sleep(seat)
            spins = 0


def sleep(seat: Seat) -> None:
    """The flag is raised before the last look at the share, and read after each deal: no wake is lost."""
    pthread_mutex_lock(seat.mutex)
    atomic_exchange(seat.asleep, 1)
    if has_chunks(atomic_load(seat.share)):
        store_release(seat.asleep, 0)
    while atomic_load(seat.asleep):
        pthread_cond_wait(seat.wakeup, seat.mutex)
    pthread_mutex_unlock(seat.mutex)


def wake(seat: Seat) -> None:
    pthread_mutex_lock(seat.mutex)
    store_release(seat.asleep, 0)
    pthread_mutex_unlock(seat.mutex)
    pthread_cond_signal(seat.wakeup)


def volte_recover_after_fork() -> None:
    """Only the forking thread lives on in a child. New workers start when they are needed."""
    for number in range(POOL.workers + 1):
        seat_at(number).share = 0
        seat_at(number).asleep = 0
    POOL.workers = 0
    POOL.busy = 0
    recover_heap_after_fork()
