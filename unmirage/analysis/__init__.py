"""Both papers' analyses: what is measured inside the model, what is counted, and the figures."""

from collections.abc import Callable
from typing import Any, Protocol

from unmirage.engine.scene import Scene
from unmirage.engine.scheduler import Job
from unmirage.methods.kit import Kit
from unmirage.samples import Sample

Row = dict[str, Any]
Inspector = Callable[[Scene, Sample], Job[list[Row]]]


class Inspection(Protocol):
    """A frozen dataclass of settings. A sample's first caption is the base model's."""

    @property
    def stages(self) -> tuple[str, ...]:
        """Those of the run that it reads."""

    def build(self, kit: Kit) -> Inspector: ...
