"""NaN and infinity, indices out of range, very long sums, and faults that users of other engines met."""

import re

import numpy as np
import pytest

import texelnet as tn
from support import BOUNDS, Graph, assert_agrees, error, oracle, plan_of
from texelnet.kernels import choice, conv_blocking

SPECIAL = np.array([np.nan, np.inf, -np.inf, 0, 1, -1, 2.5, -2.5, 3, 0.5], np.float32)
UNARY = """
    Abs Acos Acosh Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish IsInf IsNaN
    LeakyRelu Log Mish Neg Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Tan Tanh
    ThresholdedRelu
"""
BINARY = "Add Sub Mul Div Pow Max Min Mean PRelu Less LessOrEqual Greater GreaterOrEqual Equal"


def run(g, output, **options):
    [got] = tn.Worker(tn.load(g.model(output)), **options).run(g.feeds).values()
    return got


def assert_each_agrees(g, outputs):
    """Element by element, and under the operator's name."""
    model = g.model(*outputs.values())
    got, want = tn.Worker(tn.load(model)).run(g.feeds), oracle(model, g.feeds)
    for kind, name in outputs.items():
        np.testing.assert_allclose(got[name], want[name], rtol=2e-5, atol=2e-6, err_msg=kind)


def test_functions_of_a_special_value(ctx):
    g = Graph()
    x = g.input(SPECIAL)
    assert_each_agrees(g, {kind: getattr(g, kind)(x) for kind in UNARY.split()} | {"Clip": g.Clip(x, 0.0, 2.0)})


def test_functions_of_two_special_values(ctx):
    g = Graph()
    a, b = map(g.input, np.meshgrid(SPECIAL, SPECIAL))
    others = {"Mod": g.Mod(a, b, fmod=1), "Where": g.Where(g.Less(a, 1.0), a, b)}
    assert_each_agrees(g, {kind: getattr(g, kind)(a, b) for kind in BINARY.split()} | others)


def conv(g, x, **attributes):
    return g.Conv(x, g.weights(18, 18 // attributes.get("group", 1), 3, 3), pads=[1] * 4, **attributes)


def norm(g, x):
    return g.InstanceNormalization(x, g.normal(18), g.normal(18))


def widened(g, x, copies):
    """Layers with more channels have more methods."""
    return g.Conv(g.Concat(*[x] * copies, axis=1), g.weights(48, 18 * copies, 3, 3), pads=[1] * 4)


EXACT = {
    "conv": conv,
    "split": lambda g, x: widened(g, x, 4),
    "groups": lambda g, x: conv(g, x, group=3, dilations=[2, 1], strides=[1, 2]),
    "depthwise": lambda g, x: conv(g, x, group=18),
    "conv and norm": lambda g, x: norm(g, conv(g, x)),
    "matmul": lambda g, x: g.MatMul(x, g.weights(10, 7)),
    "pool": lambda g, x: g.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4),
    "mean": lambda g, x: g.GlobalAveragePool(x),
    "softmax": lambda g, x: g.Softmax(x, axis=1),
    "scan": lambda g, x: g.CumSum(x, 3),
    "resize": lambda g, x: g.Resize(x, "", [1.0, 1, 2, 2], mode="linear"),
    "batch in lanes": lambda g, x: g.Transpose(
        g.MatMul(g.weights(7, 8), g.Transpose(x, perm=[3, 1, 2, 0])), perm=[3, 1, 2, 0]
    ),
}
# These take differences of neighbours, or weigh some with zero. So infinity may become NaN, and reach a little further.
SPREADING = {
    "rows": conv,
    "planar": lambda g, x: widened(g, x, 3),
    "upsampling": lambda g, x: conv(g, g.Resize(x, "", [1.0, 1, 2, 2])),
    "transposed": lambda g, x: g.ConvTranspose(x, g.weights(18, 5, 3, 3), strides=[2, 2]),
}


@pytest.mark.parametrize("precision", BOUNDS)
@pytest.mark.parametrize("case", EXACT | SPREADING)
def test_nan_and_infinity_stay_in_their_batch_item_and_run(ctx, force, case, precision):
    force(case if case in ("rows", "planar", "split") else "direct")
    g = Graph()
    model = g.model((EXACT | SPREADING)[case](g, x := g.noise(7, 18, 8, 10)))
    worker, spoiled = tn.Worker(tn.load(model), precision=precision), g.feeds[x].copy()
    for place in (0, 0, 0), (17, 7, 9), (5, 3, 4):  # the corners touch other items in the texture
        spoiled[1::2, *place] = SPECIAL[:3]
    [before], [got], [after] = (worker.run(array).values() for array in (g.feeds[x], spoiled, g.feeds[x]))
    assert np.isfinite(before).all()
    np.testing.assert_array_equal(got[::2], before[::2])
    np.testing.assert_array_equal(after, before)

    [want] = oracle(model, {x: spoiled}).values()
    if case in SPREADING:
        lost, due = ~np.isfinite(got), ~np.isfinite(want)
        assert lost[due].all() and lost.sum() <= 3 * due.sum()
        got, want = got[~lost], want[~lost]
    assert_agrees({case: got}, {case: want}, BOUNDS[precision])


def test_nan_wins_an_extreme_wherever_it_stands(ctx):
    """As in NumPy. onnxruntime keeps or drops it by its position."""
    g = Graph()
    array = np.where(np.eye(41, 40, dtype=bool), np.nan, g.normal(41, 40))[None]
    x = g.input(array)
    outputs = g.ReduceMax(x, [2]), g.ReduceMin(x, [2]), g.MaxPool(x, kernel_shape=[40]), g.ArgMax(x, axis=2)
    results = tn.Worker(tn.load(g.model(*outputs))).run(array)
    for got, function in zip(results.values(), [np.max, np.min, np.max, np.argmax], strict=True):
        np.testing.assert_array_equal(got, function(array, 2, keepdims=True))


WILD = np.array([-(2**31), -(2**16), -7, 6, 2**16, 2**31 - 1])
GATHERS = {
    "Gather": lambda g, x: g.Gather(x, g.input(WILD), axis=1),
    "GatherElements": lambda g, x: g.GatherElements(x, g.input(np.resize(WILD, (2, 5, 6))), axis=2),
    "GatherND": lambda g, x: g.GatherND(x, g.input(np.stack(np.meshgrid(WILD, WILD), -1))),
    "ScatterElements": lambda g, x: g.ScatterElements(x, g.input(np.resize(WILD, (2, 5, 6))), x, axis=2),
    "GridSample": lambda g, x: g.GridSample(
        g.Unsqueeze(x, [0]),
        g.input(np.stack(np.meshgrid(*[np.float32([np.nan, np.inf, -np.inf, 1e30, -9])] * 2), -1)[None]),
        mode="nearest",
        padding_mode="border",
    ),
}


@pytest.mark.parametrize("source", ["constant", "input"])
@pytest.mark.parametrize("kind", GATHERS)
def test_an_index_out_of_range_reads_no_other_tensor(ctx, kind, source):
    """A constant shares a buffer with its neighbours, and an input's texture has unused lanes."""
    g, own = Graph(), np.arange(1, 61, dtype=np.float32).reshape(2, 5, 6)
    x, fence = g.input(own) if source == "input" else g.Identity(own), -np.arange(1, 401, dtype=np.float32)
    neighbours = [g.Gather(fence * scale, g.input([0])) for scale in (1, 2)]
    output = g.Concat(neighbours[0], g.Reshape(GATHERS[kind](g, x), [-1]), neighbours[1], axis=0)
    assert np.isin(run(g, output)[1:-1], own).all()


@pytest.mark.parametrize("precision", BOUNDS)
def test_reductions_over_millions_of_elements(ctx, precision):
    g = Graph()
    array = 1000 + g.normal(1, 1, 1501, 2003)
    x, wide = g.input(array), array.astype(np.float64)
    deviation, row = g.Sub(x, mean := g.ReduceMean(x)), g.Reshape(x, [1, -1])
    want = {
        g.ReduceSum(x): wide.sum(),
        mean: wide.mean(),
        g.ReduceMean(g.Mul(deviation, deviation)): wide.var(),
        g.ReduceL2(x): np.linalg.norm(wide),
        g.ReduceMax(x): wide.max(),
    }
    last = g.ArgMax(g.Sign(row), axis=1, select_last_index=1)
    got = tn.Worker(tn.load(g.model(*want, last)), precision=precision).run(array)
    assert got.pop(last).item() == array.size - 1
    np.testing.assert_allclose([one.item() for one in got.values()], list(want.values()), rtol=1e-5)


@pytest.mark.parametrize("length", [1 << 17, 300_000])
def test_a_product_of_long_rows_outlasts_mesas_cap_on_loops(ctx, length):
    g = Graph()
    left, right = g.random.random((5, length), np.float32), g.random.random((length, 5), np.float32)
    assert error(run(g, g.MatMul(g.input(left), g.input(right))), left.astype(np.float64) @ right) <= BOUNDS["fp32"]


@pytest.mark.parametrize("precision", BOUNDS)
@pytest.mark.parametrize("data", ["huge mean", "checkerboard"])
def test_statistics_that_a_convolution_gathers_are_stable(ctx, data, precision):
    g, (y, x) = Graph(), np.mgrid[:300, :310]
    # Values that fp16 holds, since the convolution stores its result.
    plane = 1500 + g.random.integers(-3, 4, x.shape) if data == "huge mean" else (x + y) % 2 * 1024 - 512
    filters, ones = np.float32([1, -1, 0.5]).reshape(3, 1, 1, 1), np.ones(3, np.float32)
    filtered = g.Conv(g.input(plane[None, None].astype(np.float32)), filters)
    got = run(g, g.InstanceNormalization(filtered, ones, 0 * ones), precision=precision)
    wide = plane * filters[:, 0].astype(np.float64)
    want = (wide - wide.mean((1, 2), keepdims=True)) / np.sqrt(wide.var((1, 2), keepdims=True) + 1e-5)
    assert error(got, want) <= BOUNDS[precision]


def test_a_pools_sum_does_not_overflow_in_fp16(ctx):
    g = Graph()
    x = g.Conv(g.input(30_000 + 1000 * g.normal(1, 4, 24, 24)), np.eye(4, dtype=np.float32)[..., None, None])
    pools = [g.AveragePool(x, kernel_shape=[size, size], pads=[1] * 4) for size in (3, 12)]
    g.check(*(g.Mul(pool, 1.0) for pool in [*pools, g.GlobalAveragePool(x)]), precision="fp16")


@pytest.mark.parametrize("opset", [11, 13, 18])
def test_a_split_without_sizes(ctx, opset):
    g = Graph(opset)
    g.check(*g.Split(g.noise(2, 6, 3), axis=1, outputs=3, **({"num_outputs": 3} if opset >= 18 else {})))


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge"])
def test_padding_on_the_channel_axis(ctx, mode):
    g = Graph()
    x = g.Conv(g.noise(2, 3, 5, 6), g.weights(6, 3, 1, 1))
    g.check(g.Conv(g.Pad(x, [0, 3, 0, 0, 0, 2, 0, 0], mode=mode), g.weights(4, 11, 3, 3)))


def test_a_dense_layer_reshaped_to_an_image_and_back(ctx):
    g = Graph()
    image = g.Reshape(g.Gemm(g.noise(6, 9), g.weights(9, 6 * 5 * 7), g.normal(6 * 5 * 7)), [6, 6, 5, 7])
    g.check(image, g.Gemm(g.Flatten(g.Conv(image, g.weights(3, 6, 3, 3))), g.weights(45, 8)))


@pytest.mark.parametrize(("rows", "columns", "tiling"), [(9, 9, (8, 1)), (2100, 256, (16, 1)), (1300, 1540, (16, 2))])
def test_each_tiling_of_a_matrix_product_agrees_with_the_plain_sum(ctx, monkeypatch, rows, columns, tiling):
    monkeypatch.setattr("texelnet.compiler.chains._MOST_PRODUCTS", 0)
    g = Graph()
    x, weights = g.noise(rows, 37), g.normal(37, columns)
    tiled, plain = g.MatMul(x, weights), g.MatMul(g.Slice(x, [0], [1]), g.input(weights))
    worker = g.check(tiled, plain)
    sources = {one.name.split()[0]: one.source for one in plan_of(worker).dispatches}
    assert re.search(rf"THREADS_X {tiling[0]}\n.*#define SLICES {tiling[1]}\n", sources["matmul"], re.DOTALL)
    assert "sum" in sources and error(worker.peek_output(tiled).numpy()[:1], worker.peek_output(plain).numpy()) < 1e-6


@pytest.mark.parametrize(("inputs", "outputs"), [(1, 4), (3, 4), (4, 8), (8, 3)])
def test_few_channels_are_not_padded_to_a_large_block(inputs, outputs):
    window = conv_blocking.Window(3)
    problem = conv_blocking.Problem(1, inputs, outputs, 720, 1280, window, window, half=False, moments=False)
    blocking = choice.choose(problem, None)
    assert blocking.grid(problem)[2] * blocking.threads_z * blocking.slices == problem.output_slices
    assert problem.input_slices * problem.lanes == inputs
