"""ONNX Runtime's execution providers, as Plumb's devices."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .. import _native
from .._errors import InputError
from . import keys

Provider = str | tuple[str, Mapping[str, Any]]

CPU = "CPUExecutionProvider"
# Where two providers have one kind of device, the first is the name that Plumb gives it.
_KINDS = {
    "CUDAExecutionProvider": "cuda",
    "TensorrtExecutionProvider": "cuda",
    "CoreMLExecutionProvider": "metal",
    "VulkanExecutionProvider": "vulkan",
    CPU: "cpu",
}
_PROVIDERS = {kind: provider for provider, kind in reversed(_KINDS.items())}


class Request(NamedTuple):
    provider: str
    options: Mapping[str, Any]

    @property
    def device(self) -> str | None:
        """None if this machine has none for it."""
        kind = _KINDS.get(self.provider)
        if kind in (None, "cpu"):  # Listing the devices would start every GPU's driver.
            return kind
        device = f"{kind}://{self.options.get('device_id', 0)}"
        return device if device in _native.devices() else None


def requests(
    providers: Sequence[Provider] | None, options: Sequence[Mapping[str, Any]] | None
) -> list[Request]:
    if isinstance(providers, str):
        raise InputError(f"providers must be a list, such as ['{providers}']")
    found = []
    for index, provider in enumerate(providers or ()):
        given = options[index] if options and index < len(options) else {}
        request = Request(provider, given) if isinstance(provider, str) else Request(*provider)
        # The options of a provider that is passed over cannot matter.
        for key in request.options if request.options and request.device else ():
            keys.check(key, keys.PROVIDER[request.provider], f"option of {request.provider}")
        found.append(request)
    return found


def kind_of(device: str) -> str:
    return device.partition(":")[0]


def provider_of(device: str) -> str:
    return _PROVIDERS[kind_of(device)]


def get_all_providers() -> list[str]:
    return [*_KINDS]


def get_available_providers() -> list[str]:
    """Those of this machine's devices. Programs pass this list on, so Vulkan comes after the CPU,
    which may well be what imitates it, and so does Metal, which is experimental."""
    present = {provider_of(device) for device in _native.devices()}
    last = ("vulkan", "metal")
    return sorted(present, key=lambda name: (_KINDS[name] in last, name == CPU, name))


def get_device() -> str:
    return "CPU" if get_available_providers()[0] == CPU else "GPU"
