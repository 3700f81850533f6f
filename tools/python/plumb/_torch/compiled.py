"""A graph from Dynamo as a function, which keeps its modules in step with its arguments.

Dynamo passes weights as arguments, and uses one graph for every instance of a class. A module is
fast only if they are constants. So each instance has its own, which lasts until a weight changes.
"""

import functools
import warnings
import weakref
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.convert_frame import compile_lock

from .. import _tools
from .._errors import CompileError, Error, InputError
from . import memory
from .graph import Graph
from .modules import Builder, Floats, Module
from .weights import Snapshot, picker

# A weight becomes an input once it has ended this many modules, each within that many calls.
_MOST_SHORT_LIVES, _SHORT_LIFE = 3, 10


class _Instance:
    """The modules for one set of Parameter objects."""

    def __init__(self, args: Sequence[Any], weights: Sequence[int]) -> None:
        self.modules: dict[Floats, list[Module]] = {}
        self.calls = 0  # Since a weight last changed.
        self.watchers: list[object] = []  # Weak references call back only while they live.
        self._short_lives = Counter[int]()
        self.watch(args, weights)

    def watch(self, args: Sequence[Any], weights: Iterable[int]) -> None:
        """No write to an inference tensor is counted, and one that is a buffer may be a cache."""
        constants = [i for i in weights if _is_parameter(args[i]) or not args[i].is_inference()]
        self.snapshot = Snapshot(args, constants)

    def renew(self, args: Sequence[Any]) -> None:
        """Drops the modules, whose weights are out of date."""
        if self.calls < _SHORT_LIFE:
            self._short_lives.update(self.snapshot.changed(args))
        restless = {i for i in self.snapshot.positions if self._short_lives[i] >= _MOST_SHORT_LIVES}
        if any(_is_parameter(args[i]) for i in restless):
            warnings.warn(
                "some parameters change every few calls, so Plumb now takes them as inputs, which"
                " is slower; call torch.compiler.reset() once they have settled",
                stacklevel=1,
            )
        self.modules, self.calls = {}, 0
        self.watch(args, (i for i in self.snapshot.positions if i not in restless))


class CompiledGraph:
    def __init__(self, module: torch.fx.GraphModule, options: Mapping[str, _tools.Option]) -> None:
        self._graph = graph = Graph(module)
        self._builder = Builder(graph, options)
        self._parameters = picker([i for i in graph.weights if _is_parameter(graph.examples[i])])
        self._instances: dict[tuple[int, ...], _Instance] = {}
        self._constant_floats = graph.floats
        self._floats_may_vary = True
        self._wants_gradient = [getattr(y, "requires_grad", False) for y in graph.outputs.examples]
        sources = [i for i in graph.layouts if graph.examples[i].requires_grad]
        has_gradients = sources and (torch.is_grad_enabled() or any(self._wants_gradient))
        self._gradient_sources = picker(sources) if has_gradients else None

    def __call__(self, *args: Any) -> tuple[Any, ...]:
        graph, module = self._graph, self._module_for(args)
        if module.changed:
            self._refuse_overlap(module, args)
        results = self._run(module, args)
        for i, value in zip(module.changed, results, strict=False):
            # A leaf can be changed only without gradients, so that is how the graph did it.
            is_leaf = args[i].is_leaf and args[i].requires_grad
            with torch.set_grad_enabled(value.requires_grad and not is_leaf):
                args[i].copy_(graph.layouts[i].logical(value))
        outputs = graph.outputs.assemble(args, results[len(module.changed) :])
        if graph.final_grad_mode is not None:
            torch.set_grad_enabled(graph.final_grad_mode)
        return outputs

    def _run(self, module: Module, args: Sequence[Any]) -> Sequence[torch.Tensor]:
        if not self._gradient_sources:
            return module.run(args)
        wants = [self._graph.examples[i].requires_grad for i in module.changed]
        run, sources = functools.partial(module.run, args), self._gradient_sources(args)
        with torch.enable_grad():
            return list(_ForwardOnly.apply(run, wants + self._wants_gradient, *sources))

    def _module_for(self, args: Sequence[Any]) -> Module:
        instance = self._instances.get(tuple(map(id, self._parameters(args))))
        if instance and instance.snapshot.matches(args):
            for module in instance.modules.get(self._floats(args), ()):
                if module.accepts(args):
                    instance.calls += 1
                    return module
        with compile_lock:  # Tracing changes state that Dynamo's own compilations rely on.
            return self._new_module(args)

    def _floats(self, args: Sequence[Any]) -> Floats:
        return tuple([(i, args[i].item()) for i in self._constant_floats])

    def _new_module(self, args: Sequence[Any]) -> Module:
        instance = self._instance_for(args)
        if not instance.snapshot.matches(args):
            instance.renew(args)
        floats, weights = self._floats(args), instance.snapshot.positions
        for module in instance.modules.get(floats, ()):  # Another thread may have just made it.
            if module.accepts(args):
                return module
        module = self._with_varying_floats(instance, args) or self._builder.module(
            args, weights, floats
        )
        if {*weights} & {*module.changed}:
            instance.watch(args, (i for i in weights if i not in module.changed))
        instance.modules.setdefault(self._floats(args), []).append(module)
        return module

    def _with_varying_floats(self, instance: _Instance, args: Sequence[Any]) -> Module | None:
        """A float is a constant until it changes, and even then if an operator needs it so."""
        floats = self._floats(args)
        steady = tuple(pair for pair in floats if all(pair in other for other in instance.modules))
        if steady == floats or not self._floats_may_vary:
            return None
        try:
            module = self._builder.module(args, instance.snapshot.positions, steady)
        except CompileError:
            self._floats_may_vary = False
            return None
        self._constant_floats = [i for i, _ in steady]
        return module

    def _instance_for(self, args: Sequence[Any]) -> _Instance:
        parameters = self._parameters(args)
        key = tuple(map(id, parameters))
        if key not in self._instances:
            self._instances[key] = instance = _Instance(args, self._graph.weights)
            forget = functools.partial(_forget, weakref.ref(self), key)
            instance.watchers = [weakref.ref(parameter, forget) for parameter in parameters]
        return self._instances[key]

    def _refuse_overlap(self, module: Module, args: Sequence[Any]) -> None:
        """A module reads all its inputs as they were before it changed any."""
        extents = sorted(
            (extent.start, extent.stop, i)
            for i in module.inputs
            if i in self._graph.layouts and (extent := memory.extent(args[i]))
        )
        for place, (_, stop, i) in enumerate(extents):
            for start, _, j in extents[place + 1 :]:
                if start >= stop:
                    break
                if i in module.changed or j in module.changed:
                    raise InputError(
                        f"'{self._graph.names[i]}' and '{self._graph.names[j]}' share memory, and"
                        " one is changed in place; pass a clone of the other"
                    )


def _forget(graph: "weakref.ref[CompiledGraph]", key: tuple[int, ...], _: object) -> None:
    """Frees an instance's modules with its parameters, whose ids may then be used again."""
    if alive := graph():
        alive._instances.pop(key, None)


def _is_parameter(tensor: torch.Tensor) -> bool:
    return isinstance(tensor, torch.nn.Parameter)


class _ForwardOnly(torch.autograd.Function):
    """Joins the results to the inputs, so that no gradient can go missing in silence."""

    @staticmethod
    def forward(context: Any, run: Any, wants_gradient: Sequence[bool], *_: Any) -> Any:
        results = run()
        pairs = zip(results, wants_gradient, strict=False)
        context.mark_non_differentiable(*(y for y, wants in pairs if not wants))
        return tuple(results)

    @staticmethod
    def backward(context: Any, *_: Any) -> None:
        raise Error(
            'the back end "plumb" is for inference, and computes no gradients; train with the'
            " module that you gave to torch.compile, or with another back end"
        )
