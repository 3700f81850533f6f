"""A model's inputs, results and metadata, in ONNX Runtime's terms."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from .._tensors import Array, TensorInfo
from .elements import type_text


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str  # "tensor(float)".
    shape: list[int | str]


@dataclass(frozen=True)
class ModelMetadata:
    custom_metadata_map: dict[str, str]
    graph_name: str
    producer_name: str
    domain: str
    description: str
    version: int
    graph_description: str = ""  # A module does not keep it.


def model_metadata(metadata: Mapping[str, str], function: str) -> ModelMetadata:
    version = metadata.get("model_version", "")
    return ModelMetadata(
        custom_metadata_map=dict(metadata),
        graph_name=function,
        producer_name=metadata.get("producer_name", ""),
        domain=metadata.get("domain", ""),
        description=metadata.get("doc_string", ""),
        version=int(version) if version.isdecimal() else 0,
    )


def node_arg(tensor: TensorInfo) -> NodeArg:
    return NodeArg(tensor.name, type_text(tensor.dtype), list(tensor.shape))


class Labels:
    """A result that the model declares as strings or as maps, and the module gives as numbers."""

    def __init__(self, result: TensorInfo, metadata: Mapping[str, str]) -> None:
        self._labels = json.loads(metadata[f"labels.{result.name}"])
        self._strings = np.array(self._labels, object)
        self._is_map = metadata[f"labels_as.{result.name}"] == "maps"
        if self._is_map:
            key = "string" if any(isinstance(label, str) for label in self._labels) else "int64"
            self.node_arg = NodeArg(result.name, f"seq(map({key},tensor(float)))", [])
        else:
            self.node_arg = NodeArg(result.name, "tensor(string)", list(result.shape))

    @classmethod
    def of(cls, result: TensorInfo, metadata: Mapping[str, str]) -> "Labels | None":
        return cls(result, metadata) if f"labels_as.{result.name}" in metadata else None

    def restore(self, numbers: Array) -> object:
        if not self._is_map:
            return self._strings[numbers, ...]
        rows = numbers.reshape(-1, len(self._labels)).tolist()
        return [dict(zip(self._labels, row, strict=True)) for row in rows]
