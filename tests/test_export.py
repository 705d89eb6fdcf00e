"""Exported functions, called from C programs that know only the generated headers."""

import contextlib
import ctypes
import dataclasses
import os
import platform
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from support import assert_same, leaves

import volte as vt
from volte.standalone.header import comment
from volte.standalone.names import Scope

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("cc"), reason="needs a C compiler for Linux"
)

WARNINGS = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
PRELUDE = """
#include <assert.h>
#include <complex.h>
#include <errno.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#define SHOW(value) printf("%.17g\\n", (double)(value))
#define SHOW_ALL(array, count) for (int64_t k = 0; k < (count); k++) SHOW((array).data[k])
#define REPORT(call) do { int status = call; printf("%d %s\\n", status, context.message); } while (0)
static volte_context context;
"""


def run(folder, names, body, before="", compiler=("cc", "-std=gnu11", *SANITIZERS), inputs=None, runner=()):
    """The lines that a program prints. After `trim`, whatever the sanitizer still finds is a leak."""
    includes = "".join(f'#include "{name}.h"\n' for name in names)
    trims = "".join(f"{name}_trim();\n" for name in names)
    prelude = PRELUDE.replace("static volte_context", f"{includes}static volte_context")
    (folder / "main.c").write_text(f"{prelude}{before}\nint main(void) {{\n{body}\n{trims}return 0;\n}}\n")
    inputs = inputs or [f"{name}.o" for name in names]
    command = [*compiler, *WARNINGS, "main.c", "-x", "none", *inputs, "-lm", "-lpthread", "-o", "main"]
    for step in (command, [*runner, "./main"]):
        finished = subprocess.run(step, cwd=folder, capture_output=True, text=True, timeout=120, env=clean())
        assert finished.returncode == 0 and not finished.stderr, finished.stderr
    return finished.stdout.splitlines()


def clean():
    return {"PATH": os.environ["PATH"], "LD_LIBRARY_PATH": "."}


def assert_shown(lines, *trees):
    assert_same(
        np.array(lines, float), np.concatenate([leaf.ravel() for leaf in leaves(trees)]).astype(float)
    )


class Spring(NamedTuple):
    stiffness: float
    rest: float


@dataclasses.dataclass
class Chain:
    position: np.ndarray
    spring: Spring
    label: str = "chain"


def energy(chain, steps):
    x = chain.position
    for _ in range(steps):
        x = x + 0.1 * np.sin(x)
    return chain.spring.stiffness * np.sum((x[1:] - x[:-1] - chain.spring.rest) ** 2)


def chain_of(n):
    return Chain(np.arange(n) % 7 * 0.25, Spring(3.0, 0.5))


CALL_THE_GRADIENT = """
enum { N = 40000 };
double *x = (double *)malloc(N * sizeof *x);
for (int i = 0; i < N; i++) x[i] = i % 7 * 0.25;
slope_arguments arguments;
arguments.chain.position.data = x;
arguments.chain.spring.stiffness = 3.0;
arguments.chain.spring.rest = 0.5;
arguments.steps = 2;
int64_t sizes[] = {0, 1, 13, N};
context.threads = 2;
for (int i = 0; i < 4; i++) {
    slope_result result;
    arguments.chain.position.shape[0] = sizes[i];
    assert(slope(&context, &arguments, &result) == VOLTE_OK && !context.message[0]);
    SHOW(result.item0);
    SHOW_ALL(result.item1.position, result.item1.position.shape[0]);
    SHOW(result.item1.spring.stiffness);
    SHOW(result.item1.spring.rest);
    slope_free_result(&result);
    slope_free_result(&result);
}
free(x);
"""


@pytest.fixture(scope="module")
def gradient(tmp_path_factory):
    folder, slope = tmp_path_factory.mktemp("gradient"), vt.value_and_grad(energy)
    files = vt.export(slope, chain_of(10), 3, path=folder, name="slope")
    assert [file.name for file in files] == ["slope.h", "slope.o", "libslope.so"]
    assert sorted(folder.iterdir()) == sorted(files)
    return folder, [slope(chain_of(n), 2) for n in (0, 1, 13, 40000)]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compiler": ("c++", "-x", "c++")},
        {"compiler": ("cc", "-std=c99", "-D_DEFAULT_SOURCE"), "inputs": ["-L.", "-lslope"]},
    ],
    ids=["sanitizers", "c++", "shared library"],
)
def test_a_gradient_matches_python_at_other_sizes(gradient, options):
    if not shutil.which(options.get("compiler", ["cc"])[0]):
        pytest.skip("needs a C++ compiler")
    folder, expected = gradient
    assert_shown(run(folder, ["slope"], CALL_THE_GRADIENT, **options), expected)


def test_the_header_reads_like_the_arguments(gradient):
    text = (gradient[0] / "slope.h").read_text()
    assert (
        "struct { /* Spring */\n            double stiffness;\n            double rest;\n        } spring;"
        in text
    )
    assert "const double *chain_position, int64_t chain_position_size0," in text
    assert "chain.label = 'chain'" in text and "No size was fixed" in text


def test_only_the_headers_functions_are_visible(gradient):
    listed = subprocess.run(["nm", "-g", "slope.o"], cwd=gradient[0], capture_output=True, text=True).stdout
    defined = {line.split()[-1] for line in listed.splitlines() if line.split()[-2] not in "Uw"}
    assert defined == {"slope", "slope_flat", "slope_free", "slope_free_result", "slope_trim"}


def test_threads_and_forked_children_can_call(gradient):
    before = """
    static double x[50000];
    static void *call(void *total) {
        volte_context own = {.threads = 2};
        slope_arguments arguments = {{{x, {50000}}, {3.0, 0.5}}, 1};
        for (int i = 0; i < 20; i++) {
            slope_result result;
            assert(slope(&own, &arguments, &result) == VOLTE_OK);
            *(double *)total = result.item0;
            slope_free_result(&result);
        }
        return NULL;
    }
    """
    body = """
    pthread_t other;
    double totals[2];
    int status;
    pthread_create(&other, NULL, call, &totals[0]);
    call(&totals[1]);
    pthread_join(other, NULL);
    if (!fork()) { call(&totals[0]); _exit(totals[0] != totals[1]); }
    wait(&status);
    printf("%d %g %g %s\\n", status, totals[0], totals[1], context.message);
    """
    assert run(gradient[0], ["slope"], body, before, compiler=["cc"]) == ["0 37499.2 37499.2 "]


def pick(x, i):
    return x[i]


def picked(x, indices, limit):
    doubled = np.cumsum(2 * x)
    if limit < 0:
        raise ValueError(f'100% of "{limit}" is\n%s %n negative')
    return doubled[: len(x) // 2] * pick(doubled, indices[0]), np.zeros(limit)


def test_two_exports_link_together_and_report_errors(tmp_path):
    vt.export(picked, np.ones(9), np.zeros(7, np.int32), 5, path=tmp_path, name="first")
    vt.export(vt.inverse(np.exp), 1.0, path=tmp_path, name="second")
    body = """
    double x[6] = {1, 2, 3, 4, 5, 6}, root;
    int32_t index = -1;
    first_arguments a = {{x, {6}}, {&index, {1}}, 2};
    first_result r;
    REPORT(first(&context, &a, &r));
    SHOW_ALL(r.item0, 3);
    first_free(r.item0.data);
    first_free(r.item1.data);
    index = 6;
    REPORT(first(&context, &a, &r));
    assert(!r.item0.data && !r.item0.shape[0] && first(NULL, &a, &r) == VOLTE_EXCEPTION);
    first_free_result(&r);
    index = 0, a.limit = -3;
    REPORT(first(&context, &a, &r));
    a.limit = (int64_t)1 << 50;
    REPORT(first(&context, &a, &r));
    a.x.shape[0] = -1;
    REPORT(first(&context, &a, &r));
    a.x.shape[0] = 6, a.x.data = NULL;
    REPORT(first(&context, &a, &r));
    REPORT(first(&context, NULL, &r));
    REPORT(first(&context, &a, NULL));
    REPORT(second_flat(&context, -1.0, &root));
    REPORT(second_flat(&context, 1.0, &root));
    SHOW(root);
    """
    lines = run(tmp_path, ["first", "second"], body)
    line = pick.__code__.co_firstlineno + 1
    assert lines[:4] == ["0 ", "84", "252", "504"]
    assert lines[4].startswith("4 IndexError: index 6 is out of bounds")
    assert lines[4].endswith(f"(test_export.py, line {line}, in pick)")
    assert lines[5] == '4 ValueError: 100% of "-3" is' and lines[6].startswith("%s %n negative (")
    assert lines[7] == f"2 MemoryError: unable to allocate {8 << 50} bytes"
    assert all(text.startswith("1 `x` has a negative or impossible size") for text in lines[8:10])
    assert lines[10:12] == ["1 `arguments` is null", "1 `result` is null"]
    assert lines[12].startswith("3 NoSolution: ") and lines[13:] == ["0 ", "0"]


@vt.noinline
def lookup(x, i):
    return np.cumsum(x)[i]


def descend(x, depth, i):
    return lookup(x, i) if depth == 0 else np.sin(descend(x * 0.5, depth - 1, i))


def test_calls_and_recursion(tmp_path):
    vt.export(descend, np.ones(9), 2, 1, path=tmp_path, name="value")
    body = """
    double x[3] = {1, 2, 3}, y;
    REPORT(value_flat(&context, x, 3, 2, 3, &y));
    REPORT(value_flat(&context, x, 3, -1, 0, &y));
    assert(value_flat(&context, x, 3, 4, 1, &y) == VOLTE_OK);
    SHOW(y);
    """
    lines = run(tmp_path, ["value"], body)
    assert lines[0].startswith("4 IndexError: index 3") and lines[1].startswith("4 RecursionError")
    assert_shown(lines[2:], descend(np.arange(1.0, 4), 4, 1))


def test_what_needs_python_is_refused(tmp_path):
    cosine = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(("cos", ctypes.CDLL("libm.so.6")))
    generator = np.random.default_rng(0)
    calls = [(lambda x: print(x), 1.0), (lambda x: cosine(x), 1.0), (lambda rng: rng.normal(), generator)]
    for f, example in [*calls, (lambda x: x * generator.normal(), 1.0)]:
        with pytest.raises(vt.CompileError, match="cannot run without Python"):
            vt.export(f, example, path=tmp_path, name="f")


def test_what_was_fixed_is_listed_and_checked(tmp_path):
    def total(x, axis, scale):
        return x.sum(axis=axis) * scale

    vt.export(vt.jit(total, static="scale"), np.ones((3, 3)), 1, 2.5, path=tmp_path, name="total")
    text = (tmp_path / "total.h").read_text()
    assert " *     axis == 1\n" in text and " *     scale = 2.5\n" in text and "shape[0] ==" not in text
    body = """
    double x[9] = {1, 2, 3, 4, 5, 6, 7, 8, 9};
    total_arguments cases[] = {{{x, {3, 3}}, 1}, {{x, {2, 4}}, 1}, {{x, {3, 3}}, 0}};
    for (int i = 0; i < 3; i++) {
        total_result r;
        REPORT(total(&context, &cases[i], &r));
        SHOW_ALL(r, r.shape[0]);
        total_free_result(&r);
    }
    """
    assert run(tmp_path, ["total"], body) == [
        *("0 ", "15", "37.5", "60", "0 ", "25", "65"),
        "1 `total` needs axis == 1",
    ]


def test_written_arguments_are_written_and_must_not_overlap(tmp_path):
    def step(u, v):
        u += v
        return u, u[::-1], v, v

    vt.export(step, np.ones((12, 2))[:, 0], np.broadcast_to(1.0, 12), path=tmp_path, name="update")
    body = """
    double x[4] = {1, 2, 30, 40};
    update_arguments a = {{x, {2}}, {x + 2, {2}}};
    update_result r;
    REPORT(update(&context, &a, &r));
    SHOW_ALL(a.u, 4);
    x[0] = x[2] = r.item2.data[0] = 0;
    SHOW_ALL(r.item0, 2);
    SHOW_ALL(r.item1, 2);
    SHOW_ALL(r.item3, 2);
    update_free_result(&r);
    a.v.data = x + 1;
    REPORT(update(&context, &a, &r));
    """
    lines = run(tmp_path, ["update"], body)
    assert lines[1:-1] == ["31", "42", "30", "40", "31", "42", "42", "31", "30", "40"]
    assert lines[-1] == "1 `u` is written, and overlaps `v`"


WEIGHTS, OFFSET = np.arange(12.0).reshape(4, 3).T[::-1], np.float32(0.5)


def test_all_kinds_of_leaf_and_captured_values(tmp_path):
    def mixed(flag, small, z, waves, single, nothing, point):
        return {
            "flag": not flag,
            "small": small - np.int8(1),
            "z": z * 1j,
            "waves": waves * z,
            "constants": (7, None, (), 2.5, True),
            "table": WEIGHTS[1] * single + OFFSET,
            "point": np.array(point + np.uint16(1)),
        }

    examples = (
        True,
        np.int8(1),
        1j,
        np.ones(6, np.complex64),
        np.float32(1),
        (None, ()),
        np.array(1, np.uint16),
    )
    vt.export(mixed, *examples, path=tmp_path, name="mixed")
    body = """
    float waves[] = {1, 2, 3, 4};
    uint16_t point = 65534;
    mixed_arguments a = {false, -100, {2, 1}, {waves, {2}}, 3.0f, {&point}};
    mixed_result r;
    assert(mixed(&context, &a, &r) == VOLTE_OK && r.waves.shape[0] == 2);
    SHOW(r.flag), SHOW(r.small), SHOW(r.z.real), SHOW(r.z.imag);
    SHOW_ALL(r.waves, 4);
    SHOW(r.constants.item0), SHOW(r.constants.item3), SHOW(r.constants.item4);
    SHOW_ALL(r.table, r.table.shape[0]);
    SHOW_ALL(r.point, 1);
    mixed_free_result(&r);
    """
    expected = [1, -101, -1, 2, 0, 5, 2, 11, 7, 2.5, 1], WEIGHTS[1] * 3 + 0.5, 65535
    assert_shown(run(tmp_path, ["mixed"], body), expected)


def test_no_arguments_and_no_result(tmp_path):
    vt.export(lambda: None, path=tmp_path, name="nothing")
    assert run(tmp_path, ["nothing"], "REPORT(nothing(&context, NULL, NULL));") == ["0 "]


def test_a_thousand_leaves(tmp_path):
    vt.export(lambda rows: rows[39][24] - rows[0][1], [[1.0] * 25] * 40, path=tmp_path, name="wide")
    body = """
    static wide_arguments a;
    wide_result r;
    a.rows.item39.item24 = 9, a.rows.item0.item1 = 2;
    assert(sizeof a == 8000 && wide(&context, &a, &r) == VOLTE_OK);
    SHOW(r);
    """
    assert run(tmp_path, ["wide"], body) == ["7"]


def test_the_users_names_never_become_code(tmp_path):
    keys = [
        "int",
        "a b",
        "a_b",
        "a-b",
        "*/ #error /*",
        '"\n@x',
        "",
        "é",
        "温度",
        "I",
        "errno",
        "NAN",
        "__LINE__",
        3,
    ]
    keys += ["int64_t", "volte_context", "class", "%n", None]

    def f(context, result, text):
        return {key: context[key] + result for key in context}

    f.__name__ = "*/ #error \\"
    kind = type("*/ #error ??/", (), {})
    vt.export(f, dict.fromkeys(keys, 1.0), 1.0, ("*/\n#error /*\\", kind), path=tmp_path, name="odd")
    body = """
    static odd_arguments a;
    odd_result r;
    a.context.int_ = 1, a.context.a_b_3 = 2, a.result = 10;
    assert(odd(&context, &a, &r) == VOLTE_OK);
    SHOW(r.int_), SHOW(r.a_b_2), SHOW(r.a_b_3), SHOW(sizeof r / 8);
    """
    assert run(tmp_path, ["odd"], body) == ["11", "10", "12", str(len(keys))]


def test_colliding_names_are_made_distinct_and_comments_stay_comments():
    scope = Scope()
    assert [scope.claim(wish) for wish in ("a.b", "a_b", "a_b_2", "for", "for_")] == [
        *("a_b", "a_b_2", "a_b_2_2", "for_", "for_2")
    ]
    assert comment("*/*/ \\\n??/") == "* / * / ___?/"


@pytest.mark.parametrize(
    "name",
    ["", "2x", "a b", "a;b", "../up", "f\n", "é", "_f", "int", "class", "main", "exp", "free", "volte_call"],
)
def test_a_name_that_c_cannot_have_is_refused(name, tmp_path):
    with pytest.raises(ValueError, match="cannot name"):
        vt.export(np.sin, 1.0, path=tmp_path, name=name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["work", "acquire", "kernel"])
def test_the_runtimes_own_names_are_free(name, tmp_path):
    vt.export(np.negative, 1.0, path=tmp_path, name=name)
    body = f"double r; {name}_flat(&context, 2.0, &r); SHOW(r);"
    assert run(tmp_path, [name], body, compiler=["cc"]) == ["-2"]


def test_refusals(tmp_path):
    def count(x):
        WEIGHTS[0, 0] += x

    def wrong(x):
        raise TypeError("always")

    with pytest.raises(vt.CompileError, match="writes to `WEIGHTS`"):
        vt.export(count, 1.0, path=tmp_path, name="f")
    with pytest.raises(vt.CompileError, match="always raises TypeError"):
        vt.export(wrong, 1.0, path=tmp_path, name="f")
    with pytest.raises(vt.CompileError, match=r"chain\.position.*float16"):
        vt.export(energy, Chain(np.ones(3, "f2"), Spring(1, 1)), 1, path=tmp_path, name="f")
    with pytest.raises(ValueError, match="it can be x86-64"):
        vt.export(np.sin, 1.0, path=tmp_path, name="f", cpu="pentium")
    assert not list(tmp_path.iterdir())


def test_without_a_linker_there_is_no_library_not_even_an_old_one(tmp_path, monkeypatch):
    (tmp_path / "libf.so").touch()
    monkeypatch.setenv("PATH", "")
    files = vt.export(np.negative, 1.0, path=str(tmp_path), name="f")
    assert sorted(tmp_path.iterdir()) == list(files) == [tmp_path / "f.h", tmp_path / "f.o"]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="runs x86-64 code")
def test_a_baseline_processor(gradient, tmp_path):
    vt.export(vt.value_and_grad(energy), chain_of(10), 3, path=tmp_path, name="slope", cpu="x86-64")
    listing = subprocess.run(
        ["objdump", "-d", "slope.o"], cwd=tmp_path, capture_output=True, text=True
    ).stdout
    assert "mulpd" in listing and "vmulpd" not in listing
    assert_shown(run(tmp_path, ["slope"], CALL_THE_GRADIENT), gradient[1])


def test_aarch64(gradient, tmp_path):
    vt.export(vt.value_and_grad(energy), chain_of(10), 3, path=tmp_path, name="slope", cpu="aarch64")
    machine = int.from_bytes((tmp_path / "slope.o").read_bytes()[18:20], "little")
    assert machine == 183
    if not (shutil.which("aarch64-linux-gnu-gcc") and shutil.which("qemu-aarch64")):
        pytest.skip("generated, but running it needs a cross compiler and qemu")
    options = {"compiler": ["aarch64-linux-gnu-gcc", "-static"], "runner": ["qemu-aarch64"]}
    assert_shown(run(tmp_path, ["slope"], CALL_THE_GRADIENT, **options), gradient[1])


def test_the_manuals_example(tmp_path):
    page = (Path(__file__).parents[1] / "docs" / "export.md").read_text()
    for language, file in (("python", "model.py"), ("c", "main.c")):
        (tmp_path / file).write_text(page.split(f"```{language}\n")[1].split("```")[0])
    with contextlib.chdir(tmp_path):
        runpy.run_path(str(tmp_path / "model.py"))
        subprocess.run(["cc", *WARNINGS, "-Iout", "main.c", "out/slope.o", "-lm", "-lpthread"], check=True)
        assert subprocess.check_output("./a.out") == b"7 3\n"


def test_an_array_that_is_built_from_a_list_is_a_result(tmp_path):
    vt.export(lambda n: np.array([k * 0.5 for k in range(n)]), 9, path=tmp_path, name="halves")
    body = """
    halves_arguments a = {3};
    halves_result r;
    REPORT(halves(&context, &a, &r));
    assert(r.shape[0] == 3 && r.data[2] == 1.0);
    halves_free(r.data);
    """
    run(tmp_path, ["halves"], body)
