"""A model's inputs, results and metadata, in ONNX Runtime's terms."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from .._model import Model
from .._tensors import Array, TensorInfo
from .elements import type_text


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str  # "tensor(float)".
    shape: list[int | str] = field(hash=False)


@dataclass(frozen=True)
class ModelMetadata:
    custom_metadata_map: dict[str, str]
    graph_name: str
    producer_name: str
    domain: str
    description: str
    version: int
    graph_description: str = ""  # A module does not keep it.


class Signature:
    def __init__(self, model: Model) -> None:
        self._model = model
        # A module that was compiled without --keep-declarations has only Plumb's names.
        self._declared = json.loads(model.metadata.get("plumb.declarations", "{}"))
        self.places = {result.name: place for place, result in enumerate(model.results)}
        self.scalars = [tensor.name for tensor in model.inputs if not tensor.shape]
        self.labels = {
            place: Labels(name, model.metadata)
            for name, place in self.places.items()
            if f"labels_as.{name}" in model.metadata
        }

    def has_initializer(self, name: str) -> bool:
        """Known only of a model in which some initializers were replaced."""
        return name in self._declared.get("initializers", [name])

    def inputs(self) -> list[NodeArg]:
        return [self._node_arg(tensor) for tensor in self._model.inputs]

    def outputs(self) -> list[NodeArg]:
        results = [self._node_arg(tensor) for tensor in self._model.results]
        for place, labels in self.labels.items():
            results[place] = labels.describe(results[place])
        return results

    def metadata(self) -> ModelMetadata:
        known = self._model.metadata
        custom = self._declared.get("properties", known)
        version = known.get("model_version", "")
        return ModelMetadata(
            custom_metadata_map={key: known[key] for key in custom if key in known},
            graph_name=self._model.function,
            producer_name=known.get("producer_name", ""),
            domain=known.get("domain", ""),
            description=known.get("doc_string", ""),
            version=int(version) if version.isdecimal() else 0,
        )

    def _node_arg(self, tensor: TensorInfo) -> NodeArg:
        """Programs match the names of dimensions against their own, so the model's come first."""
        shape = [*tensor.shape]
        names = self._declared.get("dimensions", {}).get(tensor.name, ())
        for axis, name in enumerate(names if len(names) == len(shape) else ()):
            if name and isinstance(shape[axis], str):
                shape[axis] = name
        return NodeArg(tensor.name, type_text(tensor.dtype), shape)


class Labels:
    """A result that the model declares as strings or as maps, and the module gives as numbers."""

    def __init__(self, result: str, metadata: Mapping[str, str]) -> None:
        self._labels = json.loads(metadata[f"labels.{result}"])
        self._strings = np.array(self._labels, object)
        self._is_map = metadata[f"labels_as.{result}"] == "maps"

    def describe(self, numbers: NodeArg) -> NodeArg:
        if not self._is_map:
            return NodeArg(numbers.name, "tensor(string)", numbers.shape)
        key = "string" if any(isinstance(label, str) for label in self._labels) else "int64"
        return NodeArg(numbers.name, f"seq(map({key},tensor(float)))", [])

    def restore(self, numbers: Array) -> object:
        if not self._is_map:
            return self._strings[numbers, ...]
        rows = numbers.reshape(-1, len(self._labels)).tolist()
        return [dict(zip(self._labels, row, strict=True)) for row in rows]
