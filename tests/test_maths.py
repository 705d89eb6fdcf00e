"""The elementary functions, compiled on their own and compared with references of higher precision."""

import ctypes
import functools
import itertools
import re

import llvmlite.binding as llvm
import mpmath
import numpy as np
import pytest
import scipy.special

from volte.codegen.kernel import Target
from volte.codegen.maths import NAMES, define

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()

BINARY = {"power", "fmod", "arctan2", "hypot"}
DTYPES = {32: np.float32, 64: np.float64}
WIDTHS = (1, 8)
HOST_FEATURES = llvm.get_host_cpu_features()
HOST_FUSES = HOST_FEATURES.get("fma", True)
LONG_DOUBLE_IS_WIDER = np.finfo(np.longdouble).nmant > 52

# In ulps, where it is not 2.
BOUNDS = {"fmod": 0, "cbrt": 0.75, "power": 1.5, "tanh": 3, "sinh": 2.5, "arctanh": 2.5, "arcsinh": 2.5}
BOUNDS |= {"arccosh": 2.5, "log10": 2.5, "log2": 2.5, "tan": 3.5, "erfc": 3.5}


def each(names):
    def decorate(test):
        test = pytest.mark.parametrize("name", sorted(names))(test) if names else test
        test = pytest.mark.parametrize("bits", DTYPES)(test)
        return pytest.mark.parametrize("fused", [True, False], ids=["fused", "unfused"])(test)

    return decorate


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


def module_text(names, bits, widths, fused):
    """Has a loop `@name_lanes(x, y, out, count)` for each function and width."""
    texts = {}
    element = "float" if bits == 32 else "double"
    for name, lanes in itertools.product(names, widths):
        definition = define(name, bits, lanes, Target(32, fused))
        for symbol, text in definition.globals.items():
            assert texts.setdefault(symbol, text) == text
        vector = element if lanes == 1 else f"<{lanes} x {element}>"
        operands = f"{vector} %a, {vector} %b" if name in BINARY else f"{vector} %a"
        texts[name, lanes] = f"""
            define void @{name}_{lanes}(ptr %x, ptr %y, ptr %out, i64 %count) {{
            entry:
              br label %loop
            loop:
              %i = phi i64 [0, %entry], [%next, %loop]
              %x.i = getelementptr {element}, ptr %x, i64 %i
              %y.i = getelementptr {element}, ptr %y, i64 %i
              %out.i = getelementptr {element}, ptr %out, i64 %i
              %a = load {vector}, ptr %x.i, align 4
              %b = load {vector}, ptr %y.i, align 4
              %result = call {vector} @{definition.symbol}({operands})
              store {vector} %result, ptr %out.i, align 4
              %next = add i64 %i, {lanes}
              %more = icmp ult i64 %next, %count
              br i1 %more, label %loop, label %exit
            exit:
              ret void
            }}"""
    return "\n".join(texts.values())


def optimised(text, machine):
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.loop_unrolling = options.slp_vectorization = False
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return module


@functools.cache
def compiled(name, bits, widths, fused):
    """Unfused code is built for the baseline processor, which is where it runs."""
    host = {"cpu": llvm.get_host_cpu_name(), "features": HOST_FEATURES.flatten()} if fused else {}
    machine = llvm.Target.from_default_triple().create_target_machine(jit=True, **host)
    engine = llvm.create_mcjit_compiler(optimised(module_text([name], bits, widths, fused), machine), machine)
    engine.finalize_object()
    return engine


def evaluate(name, bits, fused, *operands, widths=WIDTHS):
    """The results, after checking that every width gives the same bits."""
    if fused and not HOST_FUSES:
        pytest.skip("this processor has no fused multiply-add")
    operands = np.broadcast_arrays(*(np.asarray(operand, DTYPES[bits]) for operand in operands))
    count = operands[0].size
    padded = [np.resize(operand, count + -count % 64) for operand in operands]
    signature = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, ctypes.c_int64)
    results = []
    for lanes in widths:
        loop = signature(compiled(name, bits, widths, fused).get_function_address(f"{name}_{lanes}"))
        out = np.empty_like(padded[0])
        loop(padded[0].ctypes.data, padded[-1].ctypes.data, out.ctypes.data, out.size)
        results.append(out[:count])
        assert_identical(results[-1], results[0], operands)
    return results[0]


def assert_identical(actual, expected, operands):
    expected = np.asarray(expected, actual.dtype)
    same = (actual == expected) & (np.signbit(actual) == np.signbit(expected))
    wrong = ~(same | (np.isnan(actual) & np.isnan(expected)))
    assert not wrong.any(), (
        [np.ravel(x)[wrong][:5] for x in operands],
        actual[wrong][:5],
        expected[wrong][:5],
    )


def reference(name, *operands):
    single = operands[0].dtype == np.float32
    if not single and not LONG_DOUBLE_IS_WIDER:
        pytest.skip("long double is no wider than double here")
    if name not in ("erf", "erfc"):
        return getattr(np, name)(*(x.astype(np.float64 if single else np.longdouble) for x in operands))
    (x,) = operands
    result = getattr(scipy.special, name)(x.astype(np.float64))
    if single:
        return result
    result = result.astype(np.longdouble)
    with mpmath.workprec(80):
        for i in np.flatnonzero((x != 0) & (abs(x) < 30)):
            result[i] = np.longdouble(mpmath.nstr(getattr(mpmath, name)(float(x[i])), 22))
    return result


def errors_in_ulps(actual, exact):
    """Infinite where a NaN, an infinity or a sign is wrong."""
    info = np.finfo(actual.dtype)
    rounded = exact.astype(actual.dtype)
    exponent = np.frexp(np.maximum(abs(exact), info.smallest_normal))[1]
    errors = abs(actual - exact) / np.ldexp(exact.dtype.type(1), exponent - info.nmant - 1)
    errors = np.where(np.isfinite(rounded) & (exact != 0), errors, np.where(actual == rounded, 0, np.inf))
    errors = np.where(np.isnan(actual) | (np.signbit(actual) != np.signbit(rounded)), np.inf, errors)
    return np.where(np.isnan(actual) & np.isnan(exact), 0, errors)


def special_values(dtype):
    info = np.finfo(dtype)
    whole = 1 / float(info.eps)
    sizes = [0, info.smallest_subnormal, info.smallest_normal, info.eps, 0.25, 0.5, 1, 1.5, 2, 3, 2.5, 10]
    sizes += [np.sqrt(0.5), np.sqrt(2), whole / 2 + 0.5, whole + 1, 2 * whole, info.max / 2, info.max, np.inf]
    sizes = np.array(sizes + [np.nan], dtype)
    sizes = np.concatenate([sizes, np.nextafter(sizes, dtype(0)), np.nextafter(sizes, dtype(np.inf))])
    return np.concatenate([sizes, -sizes])


def spread(rng, dtype, count):
    """Numbers of every size, and more of them wherever some function changes its method."""
    info = np.finfo(dtype)
    sign = rng.choice([-1, 1], count)
    parts = [np.frombuffer(rng.bytes(count * info.bits // 8), dtype)]
    parts += [rng.uniform(-limit, limit, count) for limit in (1, 2, 6, 30, 1.1 * info.maxexp)]
    parts += [sign * 2 ** rng.uniform(-60, 60, count), sign + sign[::-1] * 2 ** rng.uniform(-54, 0, count)]
    parts += [info.smallest_normal * sign * 2 ** rng.uniform(-info.nmant, 4, count)]
    parts += [sign * np.log(2) * rng.uniform(info.maxexp - 4, info.maxexp + 3, count)]
    return np.concatenate([part.astype(dtype) for part in parts])


def samples(name, bits, count, seed=0):
    rng, dtype = np.random.default_rng(seed), DTYPES[bits]
    x, special = spread(rng, dtype, count), special_values(dtype)
    if name not in BINARY:
        return [np.concatenate([x, special])]
    pairs = [(x, rng.permutation(x)), (x, spread(rng, dtype, count)), np.meshgrid(special, special)]
    if name == "power":
        info = np.finfo(dtype)
        doublings = rng.uniform(info.minexp - info.nmant - 3, info.maxexp + 2, x.size)
        pairs += [(abs(x), doublings / np.log2(abs(x))), (x, rng.integers(-20, 20, x.size))]
    else:
        pairs += [(x, x * rng.uniform(-3, 3, x.size)), (x, x / rng.integers(1, 1000, x.size))]
        pairs += [(x, x * 2 ** rng.uniform(-60, 0, x.size))]
    return [np.concatenate([np.ravel(part).astype(dtype) for part in side]) for side in zip(*pairs)]


@functools.cache
def cases(name, bits):
    operands = samples(name, bits, 100 if name.startswith("erf") and bits == 64 else 2000)
    return operands, reference(name, *operands)


def assert_accurate(name, actual, exact, operands):
    errors = errors_in_ulps(actual, exact)
    worst = np.argmax(errors)
    assert errors[worst] <= BOUNDS.get(name, 2), ([x[worst] for x in operands], actual[worst], exact[worst])


@each(NAMES)
def test_accuracy_and_special_values(name, bits, fused):
    operands, exact = cases(name, bits)
    assert_accurate(name, evaluate(name, bits, fused, *operands), exact, operands)


@functools.cache
def nearly_right_angles(bits):
    """For each exponent, a float very near a multiple of pi/2, from a continued fraction."""
    info = np.finfo(DTYPES[bits])
    angles = []
    with mpmath.workprec(info.maxexp + 200):
        for exponent in range(-info.nmant, info.maxexp - info.nmant):
            numerator, denominator = int(mpmath.ldexp(2 / mpmath.pi, exponent + 160)) % 2**160, 2**160
            previous, best = 0, 1
            while (following := denominator // numerator * best + previous) < 2 ** (info.nmant + 1):
                previous, best = best, following
                numerator, denominator = denominator % numerator, numerator
            angles.append(best * 2.0**exponent)
    return np.concatenate([angles, np.arange(1, 3000) * (np.pi / 2)]).astype(DTYPES[bits])


@each(["sin", "cos", "tan"])
def test_angles_that_cancel_most(name, bits, fused):
    x = nearly_right_angles(bits)
    assert_accurate(name, evaluate(name, bits, fused, x), reference(name, x), [x])


@each([])
def test_exact_results(bits, fused):
    def check(name, expected, *operands):
        actual = evaluate(name, bits, fused, *operands)
        assert_identical(actual, np.ravel(expected), np.broadcast_arrays(*operands))

    info = np.finfo(DTYPES[bits])
    for name in ("exp", "cos", "cosh", "erfc"):
        check(name, [1, 1], [0.0, -0.0])
    for name in ("tanh", "erf"):
        check(name, [1, -1, 1], [40, -np.inf, info.max])
    check("expm1", [-1, -1], [-50, -np.inf])
    check("sin", [1], [np.pi / 2])
    check("cos", [-1], [np.pi])
    check("arccos", [np.pi, np.pi / 2, 0], [-1, 0, 1])
    check("arcsin", [np.pi / 2], [1])
    check("arctan", [np.pi / 4, np.pi / 2], [1, np.inf])
    check("arctan2", np.pi * np.array([0.25, 0.5, 0.75, 1]), [3, 3, 3, 0], [3, 0, -3, -3])

    exponents = np.arange(info.minexp - info.nmant, info.maxexp)
    twos = np.ldexp(1.0, exponents)
    check("exp2", twos, exponents)
    check("log2", exponents, twos)
    check("power", twos, 2, exponents)
    decades = range(-37, 39) if bits == 32 else range(-307, 309)
    check("log10", decades, [float(f"1e{n}") for n in decades])

    limit = 2 ** (info.nmant + 1)
    base, count = np.array([(b, n) for b in range(2, 300) for n in range(54) if b**n <= limit]).T
    check("power", base**count, base, count)
    check("power", (-base) ** count, -base, count)
    roots = np.arange(1, 4096)
    check("power", roots, roots**2, 0.5)
    x = spread(np.random.default_rng(1), DTYPES[bits], 2000)
    check("power", x, x, 1)
    check("hypot", abs(x), x, 0)
    roots = np.arange(1, int(limit ** (1 / 3)))
    check("cbrt", -roots / 8, -(roots**3) / 512)
    check("hypot", [5, 13, 17, 29], [3, 5, -8, 20], [4, 12, 15, -21])


@pytest.mark.parametrize(("name", "bits"), [("exp", 64), ("log", 32), ("sin", 32), ("fmod", 64)])
def test_narrowest_and_widest_vectors(name, bits):
    evaluate(name, bits, HOST_FUSES, *samples(name, bits, 200), widths=(1, 2, 4, 64))


@pytest.mark.parametrize(
    ("triple", "cpu", "fused", "lanes"),
    [
        ("x86_64-unknown-linux-gnu", "x86-64", False, 2),
        ("aarch64-unknown-linux-gnu", "generic", True, 2),
        ("nvptx64-nvidia-cuda", "sm_70", True, 1),
    ],
)
@pytest.mark.parametrize("bits", DTYPES)
def test_other_processors_need_no_library(triple, cpu, fused, lanes, bits):
    machine = llvm.Target.from_triple(triple).create_target_machine(cpu=cpu, codemodel="small")
    assembly = machine.emit_assembly(optimised(module_text(sorted(NAMES), bits, [lanes], fused), machine))
    callees = re.findall(r"^\s*(?:callq|bl|b|jmp)\s+([^.\s]\S*)", assembly, re.MULTILINE)
    assert all(callee.startswith("volte_") for callee in callees), callees
    assert ".extern" not in assembly
