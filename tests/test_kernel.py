"""The compiled kernel against torch in float64. It needs no fixtures, so that it can run again for other processors."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numba.core.codegen import get_host_cpu_features
from torch.nn import functional

from viz.backends.local.kernel.execution import aligned_floats, start_compiling
from viz.backends.local.kernel.program import ENCODINGS, Heads, Matrix, Product, Program

seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)
THREADS = st.integers(1, int(os.environ.get("NUMBA_NUM_THREADS", 2)))
DTYPES = st.sampled_from(list(ENCODINGS))


@pytest.fixture(autouse=True, scope="module")
def restored_threads():
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


def random(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def run(program, *, spans=(), kept=(), **matrices):
    program.run(len(matrices["x"]), {name: matrix.data_ptr() for name, matrix in matrices.items()}, spans, kept)


def assert_close(found, expected, tolerance=1e-5):
    torch.testing.assert_close(found.double(), expected, atol=tolerance, rtol=tolerance)


@seeded
@given(st.integers(0, 40), st.integers(1, 200), st.integers(1, 400), DTYPES, st.booleans(), st.booleans(), THREADS)
def test_a_product_of_any_shape(rows, inputs, outputs, dtype, is_transposed, has_bias, threads):
    torch.set_num_threads(threads)
    unaligned = random(inputs * outputs + 1).to(dtype)[1:]
    weight = unaligned.view(inputs, outputs).T if is_transposed else unaligned.view(outputs, inputs)
    x, bias = random(rows, inputs, seed=1), random(outputs, seed=2)
    found = Product(weight, bias if has_bias else None)(x)
    assert_close(found, functional.linear(x.double(), weight.double(), bias.double() if has_bias else None), 1e-4)


@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_row_has_the_same_bits_in_any_batch(is_transposed):
    weight, x = random(301, 3000).bfloat16(), random(50, 3000, seed=1)
    product = Product(weight.T.contiguous().T if is_transposed else weight, None)
    assert_close(product(x), x.double() @ weight.double().T, 1e-3)
    assert torch.equal(product(x), torch.stack([product(row) for row in x]))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_every_16_bit_number_is_widened_exactly(dtype):
    weight = torch.arange(2**16).to(torch.uint16).view(dtype)[None].T
    for stored in (weight, functional.pad(weight, (0, 31))):  # at a tile's edge, and inside one
        found = Product(stored, None)(torch.ones(stored.shape[1]))
        is_finite = weight[:, 0].isfinite()
        assert torch.equal(found[is_finite], weight[is_finite, 0].float())
        assert not found[~is_finite].isfinite().any()


@seeded
@given(st.integers(1, 8), st.integers(1, 100), st.integers(1, 100), DTYPES, THREADS)
def test_a_quantised_product(rows, inputs, outputs, dtype, threads):
    torch.set_num_threads(threads)
    scales = 2.0 ** (torch.arange(outputs) % 7 - 12)[:, None]
    levels = (50 * random(outputs, inputs)).clamp(-126, 126).round()
    levels[:, -1] = -127
    program, x, found = Program(), random(rows, inputs, seed=1), torch.empty(rows, outputs)
    between = torch.where(levels == -127, 0, 0.2)  # which rounding takes away again
    program.linear(Matrix.whole("x", inputs), ((levels + between) * scales).to(dtype), None, "out")
    run(program.quantised(), x=x, out=found)
    assert_close(found, x.double() @ (levels * scales).double().T, 1e-4)


@seeded
@given(st.integers(1, 9), st.integers(1, 70), st.integers(1, 3), THREADS)
def test_norms(rows, width, heads, threads):
    torch.set_num_threads(threads)
    x, gain, bias = 5 * random(rows, heads * width) + 3, random(width, seed=1), random(width, seed=2)
    program, rms, layer = Program(), torch.empty_like(x), torch.empty_like(x)
    program.rms_norm(Matrix.whole("x", heads * width), gain, 0.1, "rms")
    program.layer_norm(Matrix.whole("x", heads * width), gain, bias, 0.1, "layer")
    run(program, x=x, rms=rms, layer=layer)
    by_head = x.double().view(rows, heads, width)
    assert_close(rms, functional.rms_norm(by_head, [width], gain.double(), 0.1).flatten(1))
    assert_close(layer, functional.layer_norm(by_head, [width], gain.double(), bias.double(), 0.1).flatten(1))


@pytest.mark.parametrize("name", ["swiglu", "gelu", "gelu_new"])
def test_activations(name):
    x = torch.cat([torch.linspace(-12, 12, 2001), torch.tensor([-1e4, -100, -70, 70, 100, 1e4])])[None]
    program, source, up = Program(), Matrix.whole("x", x.shape[1]), random(*x.shape)
    if name == "swiglu":
        program.swiglu(source, Matrix.whole("up", source.width))
        expected = functional.silu(x.double()) * up
    else:
        program.activate(source, name)
        expected = functional.gelu(x.double(), approximate="none" if name == "gelu" else "tanh")
    run(program, x=x, up=up)
    assert_close(x, expected, 1e-6)


@seeded
@given(
    st.data(),
    st.integers(1, 3),
    st.integers(1, 5),
    st.integers(1, 80),
    st.integers(0, 450),
    st.integers(1, 60),
    THREADS,
)
def test_attention_after_a_prefix_with_a_masked_span(data, kv_heads, group, width, shared, own, threads):
    torch.set_num_threads(threads)
    heads, length = kv_heads * group, shared + own
    half = data.draw(st.integers(0, width // 2))
    masked = sorted(data.draw(st.integers(0, shared)) for _ in range(2))
    query, key, value = (
        random(length, count, width, seed=seed) for seed, count in enumerate((heads, kv_heads, kv_heads))
    )
    angles = 3 * random(length, half)
    program = Program()
    sources = Matrix.whole("x", heads * width), *(Matrix.whole(name, kv_heads * width) for name in "kv")
    program.attend(*sources, Matrix.whole("rope", 2 * half), Heads(heads, kv_heads, width, width, 0.3))

    room, found = 512, torch.empty(length, heads * width)
    prefix, cache = aligned_floats(2, 2 * kv_heads * room * width)
    prefix[:] = cache[:] = np.nan  # as unused room may be
    parts = [
        (0, shared, (0, 0, 0, prefix.ctypes.data, room, 0, 0)),
        (shared, length, (shared, prefix.ctypes.data, room, cache.ctypes.data, room, *masked)),
    ]
    for start, end, where in parts:
        spans = [
            (first, min(program.span_length, end - first), first, *where)
            for first in range(start, end, program.span_length)
        ]
        rope = torch.cat([angles.cos(), angles.sin()], 1)
        run(program, spans=spans, x=query, k=key.clone(), v=value, rope=rope, attended=found)

    def rotated(heads):
        pairs = torch.complex(heads[..., :half].double(), heads[..., half : 2 * half].double())
        pairs = pairs * torch.exp(1j * angles.double())[:, None]
        return torch.cat([pairs.real, pairs.imag, heads[..., 2 * half :]], -1).transpose(0, 1)

    sees = torch.ones(length, length, dtype=torch.bool).tril()
    sees[shared:, masked[0] : masked[1]] = False
    expected = functional.scaled_dot_product_attention(
        rotated(query), rotated(key), value.double().transpose(0, 1), sees, scale=0.3, enable_gqa=True
    )
    assert_close(found, expected.transpose(0, 1).flatten(1), 2e-5)


@seeded
@given(st.integers(1, 20), st.integers(1, 150), THREADS, st.data())
def test_operations_wait_for_those_before_them(rows, width, threads, data):
    torch.set_num_threads(threads)
    kept = data.draw(st.lists(st.integers(0, rows - 1), max_size=5))
    x, weights = random(rows, width), random(20, 2, width, width, seed=1) / (2 * width**0.5)
    program, hidden, expected = Program(), Matrix.whole("x", width), x.double()
    for first, second in weights:
        program.linear(program.linear(hidden, first, None, "inner"), second, None, hidden)
        expected = expected + expected @ first.double().T @ second.double().T
    found = torch.empty(len(kept), width)
    run(program, kept=kept, x=x, **{program.keep(hidden).name: found})
    assert_close(found, expected[kept], 1e-4)


def test_a_second_start_needs_no_compiling_and_leaves_the_threads_of_torch_alone():
    script = (
        "import torch; from viz.backends.local.kernel.program import Product; torch.set_num_threads(1)\n"
        "from viz.backends.local.kernel.execution import start_compiling\n"
        "Product(torch.eye(2), None)(torch.ones(2))\n"
        "print(torch.get_num_threads(), len(start_compiling().result().stats.cache_misses))"
    )
    start_compiling().result()
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["1", "0"]


@pytest.mark.parametrize(("processor", "features"), [("haswell", "+avx,+avx2,+fma,+f16c"), ("generic", "")])
def test_other_processors_and_more_threads_than_cores(processor, features):
    if features and "+avx512f" not in get_host_cpu_features():
        pytest.skip("this processor either can't run AVX2 code, or has run it in the other tests")
    environment = {
        "NUMBA_CPU_NAME": processor,
        "NUMBA_CPU_FEATURES": features,
        "NUMBA_NUM_THREADS": "5",
        "OMP_WAIT_POLICY": "passive",
    }
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-qx",
        "--noconftest",
        __file__,
        "-k",
        "not processors and not second_start",
    ]
    result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
