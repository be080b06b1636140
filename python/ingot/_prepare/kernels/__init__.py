"""Exports each call of a kernel's operator as one `ingot::Kernel` node, which carries the PTX and the launch."""

import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx_ir as ir
from onnx_ir.tensor_adapters import to_torch_dtype
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from ingot import _ptx
from ingot._errors import Error
from ingot._native import Expr
from ingot._prepare import own_nodes
from ingot._prepare.errors import PrepareError, blame, users_lines
from ingot._prepare.kernels.symbols import Symbols
from ingot.kernels._launch import TensorDesc
from ingot.kernels._op import KernelOp
from ingot.kernels._register import registered

_VERSION = 1


def _spell_tensor(tensor: TensorDesc) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')}[{','.join(map(str, tensor.shape_expr))}]"


def _spell_scalar(parameter: _ptx.Parameter, value: bytes | Expr) -> str:
    if isinstance(value, Expr):
        return str(value)
    if parameter.kind == "pointer":
        return "null"
    if parameter.kind in ("integer", "bits"):
        return str(int.from_bytes(value, "little", signed=True))
    if parameter.kind == "float" and parameter.size >= 4:
        return repr(struct.unpack("<f" if parameter.size == 4 else "<d", value)[0])
    raise Error(f"{parameter.label} is {parameter}, but an engine passes only integers, floats and doubles")


def _split(op: KernelOp, arguments: Mapping[str, Any]) -> tuple[dict[str, ir.Value], dict[str, object]]:
    tensors = {name: arguments[name] for name in op.tensor_names}
    numbers = {name: value for name, value in arguments.items() if name not in tensors}
    for name, value in numbers.items():
        if isinstance(value, ir.Value):
            raise Error(f"'{name}' is known only at run time, so it can't be compiled in; use shape_expr in aot_fn")
    for name, value in tensors.items():
        if not value.shape.is_static() and not op.supports_dynamic_shapes:
            raise Error(f"the size of '{name}' is chosen at run time; register it with supports_dynamic_shapes=True")
    return tensors, numbers


def _attributes(op: KernelOp, tensors: Mapping[str, Any], numbers: Mapping[str, object]) -> dict[str, Any]:
    symbols = Symbols()
    with symbols.mode:
        fakes = {name: symbols.tensor(value.shape, to_torch_dtype(value.dtype)) for name, value in tensors.items()}
        inputs = list(map(symbols.describe, fakes.values()))
        try:
            outputs = list(map(symbols.describe, op.outputs_of({**fakes, **numbers})))
        except GuardOnDataDependentSymNode as error:
            raise Error(
                f"meta_fn takes a decision on a size that is chosen at run time; state what holds with torch._check"
                f"{users_lines(error)}"
            ) from None
    launch = op.plan(inputs, outputs, numbers)
    return {
        "version": _VERSION,
        "name": op.name,
        "language": "ptx",
        "code": op.ptx,
        "kernel": op.entry.name,
        "inputs": list(map(_spell_tensor, inputs)),
        "requires": symbols.requirements(),
        "outputs": list(map(_spell_tensor, outputs)),
        "scalars": list(map(_spell_scalar, op.entry.parameters[len(inputs) :], launch.scalars)),
        "grid": list(map(str, launch.grid)),
        "block": list(map(str, launch.block)),
        "shared_bytes": str(launch.shared_bytes),
    }


def _translation(op: KernelOp) -> Callable[..., Any]:
    def translate(*args: Any, **kwargs: Any) -> ir.Value | Sequence[ir.Value]:
        with blame(f"exporting {op.name}"):
            try:
                tensors, numbers = _split(op, op.bind(args, kwargs))
                attributes = _attributes(op, tensors, numbers)
            except Error as error:
                raise PrepareError(f"{op.name}: {str(error).removeprefix(f'{op.name}: ')}") from error
        outputs = own_nodes.record("Kernel", list(tensors.values()), attributes, len(attributes["outputs"]))
        return outputs[0] if len(outputs) == 1 else outputs

    return translate


def translations() -> dict[Callable[..., Any], Callable[..., Any]]:
    return {op.overload: _translation(op) for op in registered.values()}
