"""The ways into stock modules: hooks on their outputs, and attention functions of our own."""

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


def use_attention(config: Any, attend: Callable[..., tuple[Tensor, None]]) -> None:
    """Makes the stock attention modules that have this config call `attend`."""
    from transformers import AttentionInterface

    config._attn_implementation = name = f"unmirage_{attend.__name__}"
    AttentionInterface.register(name, attend)
