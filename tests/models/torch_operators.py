"""Checks PyTorch's operators, on the samples of its own test suite, against eager PyTorch.

It prints a line for each that is refused or wrong, and fails if any is wrong.
"""

import argparse
import itertools
import re
import sys
import warnings
from typing import Any

import numpy as np
import plumb
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

# These have no one right result, or are not what models are made of.
SKIPPED = re.compile(
    r"rand|normal$|normal\.|bernoulli|multinomial|dropout|rrelu|fractional|empty|resize|uniform"
    r"|cauchy|exponential|geometric|gumbel|sparse|^_[a-z]|^masked\.|^signal|^special|^linalg|^jiterator"
    r"|^torch\.ops|^native_batch_norm|partial_views|^bfloat16"
)


class Samples(torch.nn.Module):
    """Several calls of an operator, whose tensors are the module's arguments."""

    def __init__(self, operator: Any, samples: list[Any]) -> None:
        super().__init__()
        calls = [((sample.input, *sample.args), sample.kwargs) for sample in samples]
        leaves, self.spec = pytree.tree_flatten(calls)
        self.operator, self.leaves = operator, leaves

    def inputs(self) -> tuple[torch.Tensor, ...]:
        return tuple(x.contiguous().clone() for x in self.leaves if torch.is_tensor(x))

    def forward(self, *tensors: Any) -> Any:
        given = iter(tensors)
        calls = self.spec.unflatten(
            next(given).clone() if torch.is_tensor(x) else x for x in self.leaves
        )
        results = [self.operator(*args, **kwargs) for args, kwargs in calls]
        return [y for y in pytree.tree_leaves(results) if torch.is_tensor(y)]


def check(operator: Any, dtype: torch.dtype, most: int) -> None:
    torch.manual_seed(0)
    samples = list(itertools.islice(operator.sample_inputs("cpu", dtype), 200))
    samples = [s for s in samples if not s.kwargs.get("dropout_p")]
    samples = [s for s in samples if not torch.is_tensor(s.input) or s.input.numel() > 1] or samples
    module = Samples(operator, samples[:: -(-len(samples) // most)]).eval()
    inputs = module.inputs()
    expected = [
        torch.view_as_real(y.resolve_conj()) if y.is_complex() else y for y in module(*inputs)
    ]
    model = plumb.load(plumb.compile(module, inputs, cpu="host"), threads=1)
    arrays = model.run({x.name: y for x, y in zip(model.inputs, inputs, strict=True)}).values()
    results = [torch.from_numpy(np.asarray(y)) for y in arrays]
    torch.testing.assert_close(results, expected, rtol=1e-3, atol=1e-3, equal_nan=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="of the operators' names")
    parser.add_argument("--samples", type=int, default=6, help="for each operator")
    parser.add_argument("--dtype", default="float32", help="of the samples")
    arguments = parser.parse_args()
    dtype = getattr(torch, arguments.dtype)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    counts = dict.fromkeys(("right", "refused", "wrong"), 0)
    for operator in op_db:
        name = operator.full_name
        is_chosen = re.search(arguments.pattern, name) and not SKIPPED.search(name)
        if not is_chosen or not operator.supports_dtype(dtype, "cpu"):
            continue
        try:
            check(operator, dtype, arguments.samples)
            counts["right"] += 1
        except Exception as error:
            verdict = "refused" if isinstance(error, plumb.Error) else "wrong"
            counts[verdict] += 1
            print(f"{name} is {verdict}:", " ".join(str(error).split())[:300], flush=True)
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.items()))
    return 1 if counts["wrong"] else 0


if __name__ == "__main__":
    sys.exit(main())
