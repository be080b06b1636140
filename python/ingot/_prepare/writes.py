"""Which of its arguments a torch operator writes to."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves


def written_arguments(operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """The arguments may be tensors, or a graph's nodes. A list among them is flattened."""
    if not isinstance(operator, torch._ops.OpOverload):
        return []
    parameters = operator._schema.arguments
    given = {**dict(zip((one.name for one in parameters), args, strict=False)), **kwargs}
    names = [one.name for one in parameters if one.alias_info and one.alias_info.is_write]
    # The schemas of batch normalisation don't admit that it updates its statistics.
    if given.get("training") or "update" in operator.__name__:
        names += ["running_mean", "running_var"]
    return [leaf for leaf in tree_leaves([given.get(name) for name in names]) if leaf is not None]
