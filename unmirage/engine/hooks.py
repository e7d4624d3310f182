"""Edits the outputs of stock modules for the length of a `with` block."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor


@contextmanager
def editing_outputs(
    modules: Mapping[int, Any], edit: Callable[[Tensor, int], Tensor] | None
) -> Iterator[None]:
    """`edit` gets each module's output and its layer, and returns the new output."""
    with ExitStack() as hooks:
        if edit is not None:
            for layer, module in modules.items():
                hook = module.register_forward_hook(lambda _, __, x, layer=layer: edit(x, layer))
                hooks.enter_context(hook)
        yield
