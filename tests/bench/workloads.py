"""The workloads of sweep.py: single operators and short motifs, at the sizes of real models."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

F16, F32, F64, I64 = np.float16, np.float32, np.float64, np.int64
Shape = Sequence[int | str]


class Graph:
    """`g.Relu(x)` adds a node. An operand that is not a name becomes a constant."""

    def __init__(self, prefix: str = "v") -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.feed: dict[str, np.ndarray] = {}
        self.prefix, self.count, self.random = prefix, 0, np.random.default_rng(0)

    def name(self) -> str:
        self.count += 1
        return f"{self.prefix}{self.count}"

    def noise(self, *shape: int, dtype: Any = F32) -> np.ndarray:
        return self.random.standard_normal(shape, F32).astype(dtype)

    def weight(self, *shape: int, dtype: Any = F32) -> np.ndarray:
        return np.asarray(self.noise(*shape) / math.sqrt(math.prod(shape[1:]) or 1), dtype)

    def given(self, array: np.ndarray, dims: Shape | None = None) -> str:
        """Adds an input that has this value in the run."""
        name, kind = self.name(), helper.np_dtype_to_tensor_dtype(array.dtype)
        self.inputs.append(helper.make_tensor_value_info(name, kind, dims or array.shape))
        self.feed[name] = array
        return name

    def x(self, *shape: int | str, dtype: Any = F32) -> str:
        """Adds a random input. The size "n=128" is a dynamic one, which is 128 in the run."""
        parts = [str(size).split("=") for size in shape]
        dims = [part[0] if len(part) == 2 else int(part[0]) for part in parts]
        return self.given(self.noise(*(int(part[-1]) for part in parts), dtype=dtype), dims)

    def index(self, bound: int, *shape: int) -> str:
        return self.given(self.random.integers(0, bound, shape, I64))

    def operand(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        if array.dtype == F64 and not isinstance(value, (np.ndarray, np.generic)):
            array = array.astype(F32)
        self.constants.append(numpy_helper.from_array(array, self.name()))
        return self.constants[-1].name

    def __getattr__(self, op: str) -> Callable[..., Any]:
        def add(*operands: Any, results: int = 1, **attributes: Any) -> Any:
            names = [self.operand(o) for o in operands]
            outputs = [self.name() for _ in range(results)]
            self.nodes.append(
                helper.make_node(op, names, outputs, f"{op}_{self.count}", **attributes)
            )
            return outputs[0] if results == 1 else outputs

        return add

    def model(self, outputs: str | list[str]) -> onnx.ModelProto:
        outputs = [outputs] if isinstance(outputs, str) else outputs
        results = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self.nodes, "main", self.inputs, results, self.constants)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


Workload = Callable[[Graph], Any]
WORKLOADS: dict[str, Workload] = {}


def add(**workloads: Workload) -> None:
    WORKLOADS.update({name.replace("_", "-"): build for name, build in workloads.items()})


def conv(
    shape: Shape, kernel: Sequence[int], op: str = "Conv", dtype: Any = F32, **attributes: Any
) -> Workload:
    return lambda g: getattr(g, op)(
        g.x(*shape, dtype=dtype), g.weight(*kernel, dtype=dtype), **attributes
    )


def unary(op: str, shape: Shape, *operands: Any, **attributes: Any) -> Workload:
    return lambda g: getattr(g, op)(g.x(*shape), *operands, **attributes)


def matmul(m: Any, k: Any, n: Any, constant: bool = True, dtype: Any = F32) -> Workload:
    def build(g: Graph) -> Any:
        left = g.x(m, k, dtype=dtype)
        return g.MatMul(left, (g.weight if constant else g.x)(k, n, dtype=dtype))

    return build


def resize(shape: Shape, scales: Sequence[float], **attributes: Any) -> Workload:
    return lambda g: g.Resize(g.x(*shape), "", [1.0, 1.0, *scales], **attributes)


def boxes(g: Graph, count: int, extent: int, size: int) -> np.ndarray:
    corner = g.random.uniform(0, extent - size, (count, 2))
    return np.hstack([corner, corner + g.random.uniform(size / 8, size, (count, 2))]).astype(F32)


def suppression(count: int, classes: int, most: int, threshold: float) -> Workload:
    def build(g: Graph) -> Any:
        scores = g.given(g.random.random((1, classes, count), F32) ** 8)
        return g.NonMaxSuppression(
            g.given(boxes(g, count, 640, 160)[None]), scores, [most], [0.5], [threshold]
        )

    return build


def roi_align(ratio: int) -> Workload:
    def build(g: Graph) -> Any:
        image, regions = g.x(1, 256, 50, 68), g.given(boxes(g, 100, 800, 300))
        return g.RoiAlign(
            image,
            regions,
            g.index(1, 100),
            output_height=7,
            output_width=7,
            sampling_ratio=ratio,
            spatial_scale=1 / 16,
        )

    return build


def recurrent(
    op: str, steps: int | str, batch: int, width: int, hidden: int, directions: int = 1
) -> Workload:
    def build(g: Graph) -> Any:
        rows = {"LSTM": 4, "GRU": 3}[op] * hidden
        w, r = (g.noise(directions, rows, n) / F32(math.sqrt(n)) for n in (width, hidden))
        extra = {"linear_before_reset": 1} if op == "GRU" else {}
        direction = "bidirectional" if directions == 2 else "forward"
        return getattr(g, op)(
            g.x(steps, batch, width),
            w,
            r,
            g.weight(directions, 2 * rows),
            hidden_size=hidden,
            direction=direction,
            **extra,
        )

    return build


def stft(samples: int | str, size: int, hop: int) -> Workload:
    return lambda g: g.STFT(g.x(1, samples, 1), hop, np.hanning(size).astype(F32), size)


def attention(
    heads: int, length: int, causal: bool = False, queries: int = 0, width: int = 64
) -> Workload:
    """As PyTorch exports it."""

    def build(g: Graph) -> Any:
        q, k, v = (g.x(1, heads, n, width) for n in (queries or length, length, length))
        scores = g.Mul(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2])), width**-0.5)
        if causal:
            never = g.ConstantOfShape(
                [length, length], value=numpy_helper.from_array(np.array([-np.inf], F32))
            )
            scores = g.Add(scores, g.Trilu(never, 1, upper=1))
        return g.MatMul(g.Softmax(scores, axis=-1), v)

    return build


def grouped_query_attention(g: Graph) -> Any:
    q, k, v = g.x(1, 2048, 8 * 64), g.x(1, 2048, 2 * 64), g.x(1, 2048, 2 * 64)
    lengths = g.given(np.array([2047], np.int32)), np.array(2048, np.int32)
    return g.GroupQueryAttention(
        q, k, v, "", "", *lengths, num_heads=8, kv_num_heads=2, domain="com.microsoft", results=3
    )[0]


def four_bits(m: int, k: int, n: int, level: int) -> Workload:
    def build(g: Graph) -> Any:
        packed = g.random.integers(0, 256, (n, k // 32, 16), np.uint8)
        scales = g.random.uniform(0.001, 0.003, n * k // 32).astype(F32)
        return g.MatMulNBits(
            g.x(m, k),
            packed,
            scales,
            K=k,
            N=n,
            bits=4,
            block_size=32,
            accuracy_level=level,
            domain="com.microsoft",
        )

    return build


def small_steps(g: Graph) -> Any:
    body, value_info = Graph("b"), helper.make_tensor_value_info
    state = body.Tanh(body.Add(body.MatMul("state", body.weight(32, 32) / 2), body.noise(1, 32)))
    more = body.Identity("more")
    ins = [
        value_info("trip", TensorProto.INT64, []),
        value_info("more", TensorProto.BOOL, []),
        value_info("state", TensorProto.FLOAT, [1, 32]),
    ]
    outs = [value_info(more, TensorProto.BOOL, []), value_info(state, TensorProto.FLOAT, [1, 32])]
    graph = helper.make_graph(body.nodes, "body", ins, outs, body.constants)
    return g.Loop(g.given(np.array(5000)), np.array(True), g.x(1, 32), body=graph)


def top_p(g: Graph) -> Any:
    ordered, order = g.TopK(g.Softmax(g.x(1, 50257)), [50257], results=2)
    return [g.CumSum(ordered, 1), order]


def snake(g: Graph) -> Any:
    x, alpha = g.x(1, 128, 8000), np.abs(g.noise(1, 128, 1)) + 1
    return g.Add(x, g.Div(g.Pow(g.Sin(g.Mul(x, alpha)), 2.0), alpha))


def mish(g: Graph) -> Any:
    x = g.x(1, 64, 128, 128)
    return g.Mul(x, g.Tanh(g.Softplus(x)))


def cache_update(g: Graph) -> Any:
    indices = np.array([[0, head, 700] for head in range(8)])
    return g.ScatterND(g.x(1, 8, 2048, 64), g.given(indices), g.x(8, 64))


def graph_messages(g: Graph) -> Any:
    targets = g.Expand(g.index(10000, 50000, 1), [50000, 64])
    messages = g.Gather(g.x(10000, 64), g.index(10000, 50000))
    return g.ScatterElements(np.zeros((10000, 64), F32), targets, messages, axis=0, reduction="add")


def masked_select(g: Graph) -> Any:
    x = g.x(8400, 84)
    return g.Compress(x, g.Greater(g.x(8400), 1.0), axis=0)


def grid_sample(shape: Shape, points: Sequence[int], **attributes: Any) -> Workload:
    def build(g: Graph) -> Any:
        grid = g.random.uniform(-1, 1, (1, *points, len(points))).astype(F32)
        return g.GridSample(g.x(*shape), g.given(grid), **attributes)

    return build


def focus(g: Graph) -> Any:
    """The first layer of YOLOv5, which moves each 2x2 patch into the channels."""
    x, ends = g.x(1, 3, 640, 640), [640, 640]
    parts = [g.Slice(x, [i, j], ends, [2, 3], [2, 2]) for j in range(2) for i in range(2)]
    return g.Concat(*parts, axis=1)


def normalize_image(g: Graph) -> Any:
    pixels = g.given(g.random.integers(0, 256, (1, 720, 1280, 3), np.uint8))
    x = g.Div(
        g.Sub(g.Cast(pixels, to=TensorProto.FLOAT), [124.0, 116.0, 104.0]), [58.0, 57.0, 57.5]
    )
    return g.Transpose(x, perm=[0, 3, 1, 2])


def style_block(g: Graph) -> Any:
    x = g.Pad(g.x(1, 32, 96, 96), [0, 0, 1, 1, 0, 0, 1, 1], mode="reflect")
    x = g.InstanceNormalization(g.Conv(x, g.weight(32, 32, 3, 3)), g.noise(32), g.noise(32))
    return g.Resize(g.Relu(x), "", [1.0, 1.0, 2.0, 2.0], mode="nearest")


add(  # Choosing and ordering
    topk_50_of_vocabulary=unary("TopK", (1, 151936), [50], results=2),
    topk_300_of_queries=unary("TopK", (1, 24000), [300], results=2),
    topk_2_of_experts=unary("TopK", (2048, 64), [2], results=2),
    topk_of_dynamic_length=unary("TopK", ("b=4", "n=32000"), [40], results=2),
    topk_of_channels=unary("TopK", (1, 150, 64, 64), [5], axis=1, results=2),
    topk_smallest_1000=unary("TopK", (2, 200000), [1000], largest=0, results=2),
    topk_20_neighbours=unary("TopK", (1024, 1024), [20], results=2),
    sort_top_p=top_p,
    sort_rows=unary("TopK", (256, 1024), [1024], results=2),
    argmax_vocabulary=unary("ArgMax", (8, 151936), axis=-1),
    argmax_channels=unary("ArgMax", (1, 21, 512, 512), axis=1),
    nms_one_class=suppression(8400, 1, 300, 0.25),
    nms_80_classes=suppression(1000, 80, 100, 0.5),
    nonzero=lambda g: g.NonZero(g.Greater(g.x(512, 512), 1.0)),
    unique=lambda g: g.Unique(g.index(5000, 50000), results=4),
    compress_rows=masked_select,
    where_mask=lambda g: g.Where(g.given(g.noise(1, 1, 512, 512) > 0), g.x(1, 12, 512, 512), -1e4),
)
add(  # Sampling images
    roi_align=roi_align(2),
    roi_align_adaptive=roi_align(0),
    grid_sample=grid_sample((1, 32, 128, 128), (128, 128)),
    grid_sample_rgb=grid_sample((1, 3, 256, 256), (256, 256), padding_mode="border"),
    grid_sample_3d=grid_sample((1, 16, 16, 32, 32), (16, 32, 32)),
    resize_nearest=resize(
        (1, 128, 80, 80),
        (2.0, 2.0),
        mode="nearest",
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    ),
    resize_nearest_dynamic=resize((1, 64, "h=60", "w=80"), (3.0, 3.0), mode="nearest"),
    resize_nearest_uneven=resize((1, 32, 150, 200), (1.7, 1.7), mode="nearest"),
    resize_linear_down=resize((1, 3, 720, 1280), (0.5, 0.5), mode="linear"),
    resize_linear=resize((1, 21, 128, 128), (4.0, 4.0), mode="linear"),
    resize_cubic=resize((1, 3, 256, 256), (2.0, 2.0), mode="cubic"),
    resize_antialias=resize((1, 3, 896, 896), (0.25, 0.25), mode="linear", antialias=1),
    depth_to_space=unary("DepthToSpace", (1, 48, 180, 320), blocksize=4, mode="CRD"),
    pad_reflect=unary("Pad", (1, 64, 128, 128), [0, 0, 3, 3, 0, 0, 3, 3], mode="reflect"),
    pad_edge_dynamic=unary("Pad", (1, 32, "h=200", "w=200"), [0, 0, 1, 1, 0, 0, 1, 1], mode="edge"),
    pad_reflect_1d=unary("Pad", (1, 128, 8000), [0, 0, 9, 0, 0, 9], mode="reflect"),
    pad_zeros=unary("Pad", (1, 64, 128, 128), [0, 0, 1, 1, 0, 0, 1, 1]),
    space_to_depth=unary("SpaceToDepth", (1, 16, 256, 256), blocksize=2),
    focus=focus,
    normalize_image=normalize_image,
    style_block=style_block,
)
add(  # Convolutions and pools
    convtranspose_2d_5x5=conv(
        (1, 128, 32, 32),
        (128, 64, 5, 5),
        "ConvTranspose",
        strides=[2, 2],
        pads=[2] * 4,
        output_padding=[1, 1],
    ),
    convtranspose_2d_depthwise=conv(
        (1, 64, 64, 64), (64, 1, 4, 4), "ConvTranspose", group=64, strides=[2, 2], pads=[1] * 4
    ),
    convtranspose_2d_depthwise_3x3=conv(
        (1, 64, 64, 64), (64, 1, 3, 3), "ConvTranspose", group=64, strides=[2, 2], pads=[1] * 4
    ),
    convtranspose_2d_to_rgb=conv(
        (1, 64, 64, 64), (64, 3, 4, 4), "ConvTranspose", strides=[2, 2], pads=[1] * 4
    ),
    conv_stem=conv((1, 3, 224, 224), (32, 3, 3, 3), strides=[2, 2], pads=[1] * 4),
    conv_pointwise=conv((1, 64, 56, 56), (128, 64, 1, 1)),
    conv_pointwise_to_2=conv((1, 64, 128, 128), (2, 64, 1, 1)),
    conv_sobel=conv((1, 1, 720, 1280), (2, 1, 3, 3), pads=[1] * 4),
    conv_depthwise_3x3=conv(
        (1, 96, 112, 112), (96, 1, 3, 3), group=96, strides=[2, 2], pads=[1] * 4
    ),
    conv_depthwise_13x13=conv((1, 96, "h=56", "w=56"), (96, 1, 13, 13), group=96, pads=[6] * 4),
    maxpool_2x2_dynamic=unary(
        "MaxPool", (1, 64, "h=112", "w=112"), kernel_shape=[2, 2], strides=[2, 2]
    ),
    maxpool_1d=unary("MaxPool", (1, 128, 6000), kernel_shape=[3], strides=[3]),
    maxpool_3d=unary("MaxPool", (1, 32, 16, 56, 56), kernel_shape=[2, 2, 2], strides=[2, 2, 2]),
    averagepool_8x8=unary("AveragePool", (1, 128, 64, 64), kernel_shape=[8, 8], strides=[8, 8]),
    convtranspose_1d=conv((1, 256, 400), (256, 128, 16), "ConvTranspose", strides=[8], pads=[4, 4]),
    convtranspose_1d_istft=conv((1, 1026, 200), (1026, 1, 1024), "ConvTranspose", strides=[256]),
    convtranspose_2d=conv(
        (1, 128, 32, 32), (128, 64, 4, 4), "ConvTranspose", strides=[2, 2], pads=[1] * 4
    ),
    convtranspose_2d_3x3=conv(
        (1, 128, 32, 32),
        (128, 64, 3, 3),
        "ConvTranspose",
        strides=[2, 2],
        pads=[1] * 4,
        output_padding=[1, 1],
    ),
    conv_1d_dilated=conv((1, 128, "t=3200"), (128, 128, 7), dilations=[3], pads=[9, 9]),
    conv_1d_waveform=conv((1, 1, 48000), (512, 1, 10), strides=[5]),
    conv_1d_depthwise_31=conv((1, 512, 500), (512, 1, 31), group=512, pads=[15, 15]),
    conv_3d=conv((1, 32, 16, 32, 32), (32, 32, 3, 3, 3), pads=[1] * 6),
    conv_groups_of_4=conv((1, 128, 56, 56), (128, 4, 3, 3), group=32, pads=[1] * 4),
    conv_groups_of_8=conv((1, 256, 28, 28), (256, 8, 3, 3), group=32, pads=[1] * 4),
    conv_depthwise_31x31=conv((1, 128, 28, 28), (128, 1, 31, 31), group=128, pads=[15] * 4),
    conv_blur_3_channels=conv((1, 3, 512, 512), (3, 1, 11, 11), group=3),
    conv_dilated=conv((1, 256, 33, 33), (256, 256, 3, 3), dilations=[6, 6], pads=[6] * 4),
    conv_9x9_to_rgb=conv((1, 32, 128, 128), (3, 32, 9, 9), pads=[4] * 4),
    maxpool_3x3=unary(
        "MaxPool", (1, 64, 112, 112), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4
    ),
    maxpool_13x13=unary("MaxPool", (1, 256, 20, 20), kernel_shape=[13, 13], pads=[6] * 4),
    maxpool_indices=unary(
        "MaxPool", (1, 64, 112, 112), kernel_shape=[2, 2], strides=[2, 2], results=2
    ),
    averagepool_3x3=unary("AveragePool", (1, 192, 35, 35), kernel_shape=[3, 3], pads=[1] * 4),
)
add(  # Sequences and signals
    lstm_bidirectional=recurrent("LSTM", "t=200", 1, 256, 256, 2),
    lstm_batch_32=recurrent("LSTM", 50, 32, 256, 512),
    gru_bidirectional_batch_8=recurrent("GRU", 100, 8, 128, 256, 2),
    loop_small_steps=small_steps,
    stft_400=stft(48000, 400, 160),
    stft_1024_dynamic=stft("t=48000", 1024, 256),
    dft_4096=unary("DFT", (16, 4096, 2)),
    dft_1000=unary("DFT", (16, 1000, 2)),
    dft_prime=unary("DFT", (4, 4099, 2)),
    dft_65536=unary("DFT", (1, 65536, 2)),
    dft_dynamic_2048=unary("DFT", (4, "t=2048", 2)),
    dft_of_16=unary("DFT", (20000, 16, 2)),
    dft_dynamic_1500=unary("DFT", (8, "t=1500", 1), onesided=1),
    dft_of_columns=unary("DFT", (1, 360, 200, 2), "", 1, inverse=1),
    cumsum_middle_reversed=unary("CumSum", ("b=8", "t=500", "c=100"), 1, reverse=1, exclusive=1),
    cumsum_last=unary("CumSum", (64, 16000), 1),
    cumsum_first=unary("CumSum", (2048, 512), 0),
)
add(  # Indexing
    scatternd_cache=cache_update,
    scatternd_points=lambda g: g.ScatterND(
        g.x(512, 512), g.index(512, 100000, 2), g.x(100000), reduction="add"
    ),
    scatterelements_messages=graph_messages,
    gather_embeddings=lambda g: g.Gather(g.noise(30522, 384), g.index(30522, 8, 512)),
    gather_last_axis=lambda g: g.Gather(g.x(512, 4096), g.index(4096, 1024), axis=1),
    gathernd=lambda g: g.GatherND(g.x(128, 128, 64), g.index(128, 20000, 2)),
    gatherelements=lambda g: g.GatherElements(
        g.x(12, 256, 512), g.index(512, 12, 256, 256), axis=2
    ),
    onehot=lambda g: g.OneHot(g.index(1000, 2048), 1000, [0.0, 1.0]),
)
add(  # Layouts, reductions and elementwise chains
    transpose_2048=unary("Transpose", (2048, 2048)),
    transpose_to_rgb_last=unary("Transpose", (1, 3, 640, 640), perm=[0, 2, 3, 1]),
    transpose_from_rgb_last=unary("Transpose", (1, 640, 640, 3), perm=[0, 3, 1, 2]),
    transpose_heads=unary("Transpose", (8, 512, 12, 64), perm=[0, 2, 1, 3]),
    reduce_first=unary("ReduceSum", (128, 128, 128), [0]),
    reduce_middle=unary("ReduceMean", (128, 128, 128), [1]),
    reduce_last=unary("ReduceMax", (128, 128, 128), [2]),
    reduce_last_of_3=unary("ReduceL2", (500000, 3), [1]),
    reduce_all=unary("ReduceSum", (2048, 1024)),
    instance_norm=lambda g: g.InstanceNormalization(g.x(1, 64, 128, 128), g.noise(64), g.noise(64)),
    group_norm=lambda g: g.GroupNormalization(
        g.x(1, 320, 64, 64), g.noise(320), g.noise(320), num_groups=32
    ),
    softmax_vocabulary=unary("Softmax", (8, 151936)),
    softmax_channels=unary("Softmax", (1, 21, 256, 256), axis=1),
    softmax_of_4=unary("Softmax", (100000, 4)),
    broadcast_dynamic=lambda g: g.Add(g.x("a=8", "b=128", "c=768"), g.x("d=8", "e=128", "f=768")),
    chain_snake=snake,
    chain_mish=mish,
    chain_log_pow=lambda g: g.Log(g.Add(g.Pow(g.Abs(g.x(512, 1024)), 0.3), 1e-3)),
    chain_f64=lambda g: g.Exp(g.Sin(g.x(512, 512, dtype=F64))),
)
add(  # Matmuls
    attention_2k=attention(4, 2048),
    attention_2k_causal=attention(4, 2048, causal=True),
    attention_8k=attention(1, 8192),
    attention_8k_causal=attention(1, 8192, causal=True),
    attention_decode_4k=attention(8, 4096, queries=1, width=128),
    attention_gqa_prefill=grouped_query_attention,
    einsum_relative=lambda g: g.Einsum(
        g.x(12, 14, 14, 64), g.x(14, 14, 64), equation="bhwc,hkc->bhwk"
    ),
    einsum_masks=lambda g: g.Einsum(
        g.x(1, 100, 256), g.x(1, 256, 96, 96), equation="bqc,bchw->bqhw"
    ),
    einsum_three=lambda g: g.Einsum(
        g.x(128, 256), g.x(32, 256, 256), g.x(128, 256), equation="xi,oij,yj->oxy"
    ),
    matmul_batched_4x4=lambda g: g.MatMul(g.x(20000, 4, 4), g.x(20000, 4, 4)),
    matmul_vector_constant=matmul(1, 4096, 4096),
    matmul_vector_inputs=matmul(1, 4096, 4096, constant=False),
    matmul_by_column=matmul(20000, 384, 1, constant=False),
    matmul_skinny_constant=matmul(8, 2048, 2048),
    matmul_skinny_inputs=matmul(8, 2048, 2048, constant=False),
    matmul_vector_dynamic=matmul("m=1", "k=2048", "n=2048", constant=False),
    matmul_few_rows_dynamic=matmul("m=5", 2048, 2048, constant=False),
    matmul_search_dynamic=lambda g: g.Gemm(g.x("m=2", 384), g.x("n=20000", 384), transB=1),
    matmul_2048_constant=matmul(2048, 2048, 2048),
    matmul_2048_inputs=matmul("m=2048", "k=2048", "n=2048", constant=False),
    matmul_transposed_result=lambda g: g.Sub(
        g.x(784, 512), g.Transpose(g.MatMul(g.x(512, 128), g.x(128, 784)))
    ),
    matmul_f16=matmul(128, 768, 3072, dtype=F16),
    matmul_f64=matmul(512, 512, 512, constant=False, dtype=F64),
    conv_f16=conv((1, 128, 28, 28), (128, 128, 3, 3), dtype=F16, pads=[1] * 4),
    nbits_1_row=four_bits(1, 4096, 4096, 0),
    nbits_1_row_level_4=four_bits(1, 4096, 4096, 4),
    nbits_512_rows=four_bits(512, 2048, 2048, 0),
    nbits_512_rows_level_4=four_bits(512, 2048, 2048, 4),
)
