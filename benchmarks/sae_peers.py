"""Other trainers on the same batches, from the `bench` extra. Each returns its trained SAE."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

import torch
from torch import Tensor

from unmirage.hardware import mixed_precision
from unmirage.training import DECAY, WARM_UP, schedule


@dataclass(frozen=True)
class Job:
    batches: Iterator[Tensor]
    """[tokens, d]"""
    steps: int
    size: int
    width: int
    latents: int
    k: int
    device: torch.device


Reconstruct = Callable[[Tensor], Tensor]


def sparsify(job: Job, learning_rate: float | None = 3e-3) -> Reconstruct:
    """Its trainer needs a language model, so this is that trainer's step on its own modules.

    With no learning rate it takes its default optimiser, and otherwise Adam with our schedule.
    """
    os.environ["SPARSIFY_DISABLE_TRITON"] = str(int(job.device.type != "cuda"))
    from schedulefree import ScheduleFreeWrapper
    from sparsify import SparseCoder, SparseCoderConfig
    from sparsify.sign_sgd import SignSGD

    sae = SparseCoder(job.width, SparseCoderConfig(num_latents=job.latents, k=job.k), job.device)
    if learning_rate:
        optimizer = torch.optim.Adam(sae.parameters(), fused=True)
    else:
        signs = SignSGD(sae.parameters(), 5e-3 / (job.latents / 2**14) ** 0.5)
        optimizer = ScheduleFreeWrapper(signs, momentum=0.95)
        optimizer.train()
    for step, x in enumerate(islice(job.batches, job.steps)):
        if step == 0:
            sae.b_dec.data = x.mean(0)
        if learning_rate:
            optimizer.param_groups[0]["lr"] = learning_rate * schedule(step, job.steps)
        sae.set_decoder_norm_to_unit_norm()
        with mixed_precision(job.device):
            loss = sae(x).fvu
        loss.backward()
        sae.remove_gradient_parallel_to_decoder_directions()
        optimizer.step()
        optimizer.zero_grad()
    if not learning_rate:
        optimizer.eval()
    return lambda x: sae(x).sae_out


def saelens(job: Job, learning_rate: float = 3e-3) -> Reconstruct:
    from sae_lens import TopKTrainingSAE, TopKTrainingSAEConfig
    from sae_lens.config import SAETrainerConfig
    from sae_lens.training.sae_trainer import SAETrainer

    shape = TopKTrainingSAEConfig(job.width, job.latents, device=str(job.device), k=job.k)
    settings = SAETrainerConfig(
        total_training_samples=job.steps * job.size,
        train_batch_size_samples=job.size,
        lr=learning_rate,
        lr_end=0.0,
        lr_warm_up_steps=int(WARM_UP * job.steps),
        lr_decay_steps=int(DECAY * job.steps),
        device=str(job.device),
        autocast=mixed_precision(job.device)._enabled,
    )
    return SAETrainer(settings, TopKTrainingSAE(shape), job.batches).fit()
