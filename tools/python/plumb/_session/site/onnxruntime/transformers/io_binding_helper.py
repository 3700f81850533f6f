"""From ONNX Runtime's names for types to NumPy's and PyTorch's."""

from typing import Any

from plumb._session.elements import NAMES_BY_TEXT, named, number_of


class TypeHelper:
    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        return named(NAMES_BY_TEXT[ort_type]).type

    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        return number_of(named(NAMES_BY_TEXT[ort_type]))

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        import torch

        return getattr(torch, NAMES_BY_TEXT[ort_type])

    @staticmethod
    def get_io_numpy_type_map(ort_session: Any) -> dict[str, Any]:
        ports = ort_session.get_inputs() + ort_session.get_outputs()
        return {port.name: TypeHelper.ort_type_to_numpy_type(port.type) for port in ports}
