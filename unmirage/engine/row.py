"""A slot of the cache, and the text whose keys and values it holds."""

from collections.abc import Sequence

from unmirage.engine.decoder import Decoder
from unmirage.engine.feeds import Edits, Feed, Output, edit_scores
from unmirage.engine.scheduler import batched
from unmirage.families.base import Prompt


class Row:
    """Asked for what follows a text, a row keeps what it already holds of it and feeds the rest.

    That one rule is decoding (one token more), rolling back (fewer) and prefix sharing
    (another question about the same image).
    """

    def __init__(self, decoder: Decoder, like: "Row | None" = None) -> None:
        self.decoder = decoder
        self.slot = decoder.cache.acquire()
        self.prompt: Prompt | None = like.prompt if like else None
        self.edits: Edits = like.edits if like else ()
        self.depth: int = like.depth if like else 0
        self.ids: list[int] = like.ids.copy() if like else []
        if like:
            decoder.cache.copy(like.slot, self.slot, len(self.ids))

    async def read(
        self,
        prompt: Prompt,
        tokens: Sequence[int] = (),
        edits: Edits = (),
        taps: tuple[int, ...] = (),
        logits: bool = True,
        history: bool = False,
    ) -> Output:
        ids = [*prompt.ids, *tokens]
        depth = self.decoder.depth if logits else max(taps) + 1
        reusable = self._shared(prompt, ids) if edits == self.edits and depth <= self.depth else 0
        del self.ids[min(reusable, len(ids) - 1) :]
        self.prompt, self.edits, self.depth = prompt, edits, depth
        # A score edit touches the last token of a feed, so each generated token must be one.
        first = max(len(prompt.ids), len(self.ids) + 1) if edit_scores(edits) else len(ids)
        for stop in range(first, len(ids) + 1):
            fed = ids[len(self.ids) : stop]
            feed = Feed(self.slot, prompt, edits, len(self.ids), fed, taps, logits, history)
            output = await batched(self.decoder, feed)
            self.ids += fed
        return output

    def close(self) -> None:
        self.decoder.cache.release(self.slot)

    def _shared(self, prompt: Prompt, ids: list[int]) -> int:
        """How many of the tokens held also start `ids`, with the same meaning."""
        held = self.ids
        if self.prompt is not None and prompt is not self.prompt:
            # Edits may treat a prompt's last token, and what follows it, differently.
            held = held[: min(len(prompt.ids), len(self.prompt.ids)) - 1]
            if prompt.image is not self.prompt.image and len(prompt.slots):
                held = held[: prompt.slots[0]]
        if ids[: len(held)] == held:
            return len(held)
        return next(
            (i for i, (a, b) in enumerate(zip(ids, held, strict=False)) if a != b), len(ids)
        )
