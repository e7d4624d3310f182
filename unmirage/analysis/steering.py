"""What an SAE and its feature do inside the model (SAVE, sections 4.4 and 5.4)."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from unmirage.analysis import Inspector, Row
from unmirage.engine.feeds import ScoreEdit
from unmirage.engine.scene import Branch, Scene
from unmirage.methods.kit import Kit
from unmirage.methods.save import Save, splice
from unmirage.sae.model import Sae
from unmirage.samples import Sample


@dataclass(frozen=True)
class Steering:
    """A sample's second caption, if it has one, is the first up to a false object."""

    save: Save
    layers: tuple[int, ...]
    stages = ("sae", "features")

    def build(self, kit: Kit) -> Inspector:
        device, (part,) = kit.engine.device, self.save.build(kit).parts
        saes = {layer: kit.sae(layer)[0].to(device) for layer in self.layers}
        nothing = torch.zeros(0, device=device)
        splices = [splice(sae, layer, [], nothing, generated=True) for layer, sae in saes.items()]
        assert self.save.layer is not None
        layer, ranking = self.save.layer, kit.ranking(self.save.layer, self.save.score)
        features = ranking.grounded[0], ranking.hallucinated[0]

        async def inspect(scene: Scene, sample: Sample) -> list[Row]:
            plain = Branch(scene.engine.settings.prompt)
            sides = plain, await part.prepare(scene, plain)
            tokens, *before = map(scene.engine.family.answer_tokens, sample.captions)
            branches = [plain, *(replace(plain, edits=(edit,)) for edit in splices)]
            row: Row = {
                "loss": [await caption_loss(scene, branch, tokens) for branch in branches],
                "attention": [await attention_to_image(scene, side) for side in sides],
                "lens": [
                    await lens(scene, side, tokens[: len(b) + 1]) for b in before for side in sides
                ],
            }
            return [row | await patches(scene, plain, saes[layer], layer, features)]

        return inspect


async def caption_loss(scene: Scene, branch: Branch, tokens: list[int]) -> float:
    """The mean cross-entropy of the caption's tokens after its first."""
    last = scene.engine.decoder.depth - 1
    await scene.lane.read(branch)
    output = await scene.lane.read(branch, tokens, (last,), history=True)
    logits = await scene.engine.unembed(output.taps[last][:-1], norm=True)
    return cross_entropy(logits, torch.tensor(tokens[1:], device=logits.device).long()).item()


async def attention_to_image(scene: Scene, branch: Branch) -> list[float]:
    """By layer, the share of the last prompt token's attention that goes to the image."""
    length, shares = len((await scene.prompt(branch)).ids), []

    def watch(scores: Tensor, on_image: Tensor) -> Tensor:
        weights = scores[..., :length].float().softmax(-1)
        shares.append((weights * on_image[..., :length]).sum(-1).mean())
        return scores

    edit = ScoreEdit(tuple(range(scene.engine.decoder.depth)), watch)
    await scene.lane.read(replace(branch, edits=(*branch.edits, edit)))
    return [share.item() for share in shares]


async def lens(scene: Scene, branch: Branch, tokens: list[int]) -> list[float]:
    """By layer, the probability of the last of `tokens`, read through the output head."""
    states = (await scene.last_states(branch, tokens[:-1])).to(scene.engine.family.dtype)
    return (await scene.engine.unembed(states, norm=True)).softmax(-1)[:, tokens[-1]].tolist()


async def patches(
    scene: Scene, branch: Branch, sae: Sae, layer: int, features: tuple[int, ...]
) -> Row:
    """Each feature's mean activation on the image's tokens, and the box of its strongest."""
    await scene.lane.read(Branch("", view=None))  # or the row would keep the image, and not feed it
    output = await scene.lane.read(branch, (), (layer,), history=True)
    prompt = await scene.prompt(branch)
    codes = sae.encode(output.taps[layer][prompt.slots - len(prompt.ids)].float())
    values = torch.stack([codes.of(feature) for feature in features]).cpu()
    boxes = scene.engine.family.patches(await scene.vision(), scene.image().size)
    strongest = [] if boxes is None else boxes[values.argmax(1)].nan_to_num().tolist()
    return {"activation": values.mean(1).tolist(), "patch": strongest}
