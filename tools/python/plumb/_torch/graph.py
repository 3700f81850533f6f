"""A graph from Dynamo, as a module's source: its inputs, its identity, and its export to ONNX."""

import contextlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import onnx_ir as ir
import torch
from torch.export import Dim
from torch.export.graph_signature import OutputKind
from torch.fx import GraphModule, Node

from .._errors import CompileError
from . import conditions, convert, decompositions, memory, signature
from .layout import Layout
from .outputs import Outputs, example_of

# Functions from these packages mean the same in every process that has the same versions.
_STABLE_PACKAGES = "torch", "_operator", "operator", "builtins", "math"


class Graph:
    """Each input has the position of its argument, and is a tensor, an integer or a float."""

    def __init__(self, module: GraphModule) -> None:
        self.module = module
        nodes = module.graph.find_nodes(op="placeholder")
        self.names = _names(nodes)
        self.examples = [example_of(node) for node in nodes]
        self.floats = [i for i, node in enumerate(nodes) if _is_float(node)]
        self.layouts = {
            i: Layout.of(_checked(example, f"'{self.names[i]}'"))
            for i, example in enumerate(self.examples)
            if isinstance(example, torch.Tensor)
        }
        self.outputs = Outputs(module.graph)
        for node in self.outputs.computed:
            if isinstance(example_of(node), torch.Tensor):
                _checked(example_of(node), f"the result '{node.name}'")
        switches = module.graph.find_nodes(op="call_function", target=torch._C._set_grad_enabled)
        self.final_grad_mode = switches[-1].args[0] if switches else None
        if any("as_strided" in str(node.target) for node in self._calls()):
            # The module gets a dense copy, to which the strides and the offset would not apply.
            for i, layout in self.layouts.items():
                if not layout.stored(self.examples[i]).is_contiguous():
                    raise CompileError(decompositions.AS_STRIDED_WITH_GAPS)
        self.weights = [i for i in self.layouts if _is_weight(nodes[i])]
        self.sizes = self._symbolic_sizes()
        # The other integers are sizes of tensors, constants, or of no use.
        self.integers = [
            i
            for i, node in enumerate(nodes)
            if node.users and _symbol(self.examples[i]) not in {None, *self.sizes}
        ]
        # Dynamo compiles the graph again if either differs for a later call.
        self.autocast = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu")
        self._default_type = torch.get_default_dtype()

    def _symbolic_sizes(self) -> dict[Any, list[tuple[int, int]]]:
        """The inputs and axes that have each symbolic size."""
        found: dict[Any, list[tuple[int, int]]] = {}
        for i in self.layouts:
            for axis, size in enumerate(self.examples[i].shape):
                if _symbol(size) is not None:
                    found.setdefault(_symbol(size), []).append((i, axis))
        return found

    def _calls(self) -> Iterator[Node]:
        for module in self._modules():
            yield from (node for node in module.graph.nodes if node.op.startswith("call_"))

    def _modules(self) -> list[GraphModule]:
        return [each for each in self.module.modules() if isinstance(each, GraphModule)]

    def identity(self) -> list[str] | None:
        """All that the export depends on, or None if the graph only names some code or tensor."""
        if self.module.state_dict() or not all(map(_is_stable, self._calls())):
            return None
        for module in self._modules():
            if any(isinstance(value, torch.Tensor) for value in vars(module).values()):
                return None
        types = [
            (x.dtype, x.shape, self.layouts[i]) if i in self.layouts else x
            for i, x in enumerate(self.examples)
        ]
        facts = types, self.outputs.computed, self.outputs.layouts
        settings = self.autocast, self._default_type
        return [repr((facts, settings)), *(module.code for module in self._modules())]

    def export(self, args: Sequence[Any], floats: Mapping[int, float]) -> ir.Model:
        """A model for the sizes of `args` and maybe more, with these values for some float inputs.

        Its results are the new value of each input that it changes, and then `outputs.computed`.
        Its metadata has the positions of those inputs, the conditions on `args` under which it
        holds, and whether it draws random numbers.
        """
        with (
            convert.quietly("convert the graph to ONNX"),
            torch.inference_mode(False),
            torch.autocast("cpu", enabled=False),
        ):
            pairs = [self._example(i, value) for i, value in enumerate(args)]
            examples, shapes = [x for x, _ in pairs], tuple(shape for _, shape in pairs)
            traced = _Traced(self, floats)
            program = convert.capture(traced, examples, {}, (shapes,) if any(shapes) else None)
            functional = convert.functionalize(program)
            positions = list(signature.input_names(program))
            inputs = functional.graph_signature.user_inputs
            changed = []
            for spec in functional.graph_signature.output_specs:
                if spec.kind == OutputKind.USER_INPUT_MUTATION:
                    changed.append(inputs.index(spec.target))
                    spec.kind = OutputKind.USER_OUTPUT  # Only those become results.
            model = convert.translate(functional)
        results = [f"result.{i}" for i in range(len(model.graph.outputs))]
        convert.name_signature(model.graph, [self.names[i] for i in positions], results)
        needed = [*conditions.of(program, functional), *self._specialised(functional, shapes)]
        facts = {
            "changed": changed,
            "conditions": list(map(self._about_args, needed)),
            "is_random": any(map(convert.is_random, convert.nodes_of(functional))),
        }
        model.metadata_props.update({key: json.dumps(fact) for key, fact in facts.items()})
        return model

    def _example(self, i: int, value: Any) -> tuple[Any, Any]:
        """What to trace an argument with, and its entry in dynamic_shapes."""
        if i not in self.layouts:
            return (value, Dim.AUTO) if i in self.integers else (None, None)
        layout, sizes = self.layouts[i], self.examples[i].shape
        order = enumerate(layout.order or range(len(sizes)))
        dynamic = {place: Dim.AUTO for place, axis in order if _symbol(sizes[axis]) is not None}
        stored = layout.stored(value.detach())
        return torch.empty(stored.shape, dtype=stored.dtype), dynamic or None

    @staticmethod
    def _specialised(program: Any, shapes: Sequence[Any]) -> Iterator[str]:
        """The exporter may fix a size that Dynamo left dynamic."""
        for i, value in enumerate(signature.input_values(program)):
            if isinstance(shapes[i], dict):
                fixed = (axis for axis in shapes[i] if _symbol(value.shape[axis]) is None)
                yield from (f"args[{i}].size()[{axis}] == {value.shape[axis]}" for axis in fixed)
            elif shapes[i] and _symbol(value) is None:
                yield f"args[{i}] == {value}"

    def _about_args(self, condition: str) -> str:
        """The program's conditions are about the axes as they are stored."""

        def logical(match: re.Match[str]) -> str:
            order, place = self.layouts[int(match[1])].order, int(match[2])
            return f"args[{match[1]}].size({order[place] if order else place})"

        return re.sub(r"args\[(\d+)\]\.size\(\)\[(\d+)\]", logical, condition)


class _Traced(torch.nn.Module):
    """The graph between the layouts of a module's inputs and results."""

    def __init__(self, graph: Graph, floats: Mapping[int, float]) -> None:
        super().__init__()
        self._graph, self._floats = graph, floats

    def forward(self, *args: Any) -> list[torch.Tensor]:
        graph, inputs = self._graph, list(args)
        for i, layout in graph.layouts.items():
            inputs[i] = self._floats[i] if i in self._floats else layout.logical(args[i])
        sizes = {}
        for symbol, axes in graph.sizes.items():
            sizes[symbol], *others = (inputs[i].shape[axis] for i, axis in axes)
            for other in others:
                torch._check(other == sizes[symbol])
        for i, example in enumerate(graph.examples):
            if isinstance(example, torch.SymInt) and i not in graph.integers:
                inputs[i] = sizes.get(_symbol(example), example.node.hint)
        interpreter = _Interpreter(graph.module, garbage_collect_values=False)
        interpreter.extra_traceback = False
        dtype = graph.autocast
        with torch.autocast("cpu", dtype) if dtype else contextlib.nullcontext(), torch.no_grad():
            interpreter.run(*inputs)
        return graph.outputs.stored([interpreter.env[node] for node in graph.outputs.computed])


class _Interpreter(torch.fx.Interpreter):
    """A float input is a constant here, or else stays a tensor, which keeps all its bits."""

    def run_node(self, node: Node) -> Any:
        if node.target is torch._C._set_grad_enabled:
            return None
        if node.target is torch.ops.higher_order.tag_activation_checkpoint:
            (body, *operands), _ = self.fetch_args_kwargs_from_env(node)
            return body(*operands)
        if node.target is torch._C._autograd._get_data_attr:
            return self.env[node.args[0]].detach()
        if node.target == "item" and _is_float(node.args[0]):
            return self.env[node.args[0]]
        if node.target is torch.scalar_tensor and torch.is_tensor(self.env.get(node.args[0])):
            value = self.env[node.args[0]]
        else:
            value = super().run_node(node)
        # Such a tensor has a say in the type of a result, which a float has not.
        wanted = example_of(node)
        if torch.is_tensor(value) and torch.is_tensor(wanted) and node.op != "placeholder":
            return value if value.dtype == wanted.dtype else value.to(wanted.dtype)
        return value


def _names(inputs: Sequence[Node]) -> list[str]:
    """Dynamo calls the argument `x` "l_x_", or "l_kwargs_x_" if a wrapper passes it on."""
    names = [re.sub(r"^l_(kwargs_)?(.+?)_?$", r"\2", node.name) for node in inputs]
    return names if len(set(names)) == len(names) else [node.name for node in inputs]


def _symbol(size: object) -> Any:
    is_symbolic = isinstance(size, torch.SymInt) and not size.node.expr.is_number
    return size.node.expr if is_symbolic else None  # type: ignore[attr-defined]


def _is_float(node: Node) -> bool:
    """Dynamo passes a float as a tensor, and calls its `item`."""
    is_scalar = node.op == "placeholder" and getattr(example_of(node), "shape", None) == ()
    uses = {user.target for user in node.users}
    return is_scalar and example_of(node).dtype == torch.float64 and uses == {"item"}


def _is_weight(node: Node) -> bool:
    """Dynamo marks the parameters, buffers and tensor attributes of modules."""
    is_marked = node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type")
    return bool(is_marked) and all(_symbol(size) is None for size in example_of(node).shape)


def _is_stable(node: Node) -> bool:
    target = node.target
    if isinstance(target, str):
        return bool(node.op == "call_method")
    if isinstance(target, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return str(target).startswith(("aten.", "prims."))
    return (getattr(target, "__module__", None) or "").partition(".")[0] in _STABLE_PACKAGES


def _checked(example: torch.Tensor, name: str) -> torch.Tensor:
    if example.device.type != "cpu":
        raise CompileError(
            f"{name} is on {example.device}, but this back end takes only CPU tensors;"
            " for a GPU, use plumb.compile(model, example_inputs, target=...)"
        )
    is_plain = type(example) is torch._subclasses.FakeTensor and not example.is_nested
    if not is_plain or example.layout != torch.strided:
        raise CompileError(f"{name} is sparse, nested or of a subclass; make it a plain tensor")
    if example.dtype.to_real() not in memory.NUMPY_TYPES:
        raise CompileError(f"{name} is {example.dtype}; convert it to a wider type")
    return example
