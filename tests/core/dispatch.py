"""Looks up the operations that some code runs in torch's own table of kernels, which covers every device."""

import functools
import re
from pathlib import Path

import torchgen
import yaml
from torch.utils._python_dispatch import TorchDispatchMode

# A composite is written in other operations, and so runs wherever they do.
_COMPOSITE = re.compile("Composite(Explicit|Implicit)Autograd(NonFunctional)?")


@functools.cache
def _table():
    text = (Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml").read_text("utf-8")
    entries = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    return {entry["func"].partition("(")[0]: entry for entry in entries}


def has_kernel(name, backend):
    if name not in _table():  # A variant that torch generates from another.
        return has_kernel(name.partition(".")[0], backend)
    entry = _table()[name]
    keys = re.findall(r"\w+", " ".join(entry.get("dispatch", ())))
    if backend in keys or any(map(_COMPOSITE.fullmatch, keys)):
        return True
    if "structured_delegate" in entry:
        return has_kernel(entry["structured_delegate"], backend)
    return not keys or (backend == "CUDA" and "ufunc_inner_loop" in entry)


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        if operation.namespace == "aten":
            self.names.add(operation.name().removeprefix("aten::"))
        return operation(*arguments, **keywords or {})

    def missing_on(self, backend):
        return {name for name in self.names if not has_kernel(name, backend)}
