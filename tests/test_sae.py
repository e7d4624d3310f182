from dataclasses import replace
from functools import partial
from itertools import accumulate

import pytest
import torch
from tensorboardX.proto.event_pb2 import Event
from torch.testing import assert_close

from tests.engine.stock import Stock
from unmirage.curves import Curves
from unmirage.engine.method import BASE
from unmirage.errors import UnmirageError
from unmirage.sae.model import Sae, sae_file
from unmirage.sae.probe import separation, separation_within
from unmirage.sae.record import record, without_outliers
from unmirage.sae.shards import Activations
from unmirage.sae.sparse import top_k
from unmirage.sae.train import SaeLearner
from unmirage.samples import Sample
from unmirage.settings import RecordSettings, SaeSettings
from unmirage.storage import Place
from unmirage.training import ALONE, Team, fit

CPU = torch.device("cpu")
SETTINGS = SaeSettings(expansion=4, k=3, epochs=3, batch_size=64, dead_after=200)


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def sparse_data(rows):
    """[rows, 1, 16] Sums of two of 20 directions, far from the origin and from unit scale."""
    random = seeded()
    atoms, chosen = (
        torch.randn(20, 16, generator=random),
        torch.randint(20, (rows, 2), generator=random),
    )
    return (300 + 50 * (atoms[chosen] * torch.rand(rows, 2, 1, generator=random)).sum(1))[:, None]


def stored(folder, rows, shards=3, **options):
    parts = {Place.at(folder / f"{n}"): part for n, part in enumerate(rows.tensor_split(shards))}
    for place, part in parts.items():
        place.write_tensors({"residuals": part})
    return Activations({place: len(part) for place, part in parts.items()}, **options)


@pytest.mark.parametrize(("latents", "k"), [(1024, 8), (1000, 8), (64, 32)])
def test_top_k_is_exact(latents, k):
    scores = torch.randn(50, latents, generator=seeded())
    values, indices = top_k(scores, k)
    assert torch.equal(indices.sort().values, scores.topk(k).indices.sort().values)
    assert torch.equal(values, scores.gather(1, indices))


def test_the_sparse_products_equal_dense_ones_with_their_gradients():
    x = sparse_data(40)[:, 0]
    sae = Sae.around(x, 256, 4, seeded())

    def dense():
        scores = ((sae.scale * x - sae.b_dec) @ sae.W_enc.T + sae.b_enc).relu()
        codes = torch.zeros_like(scores).scatter(1, *reversed(scores.topk(4)))
        return (codes @ sae.W_dec + sae.b_dec) / sae.scale

    results = []
    for output in sae.decode(sae.encode(x)), dense():
        loss = ((output - x) * sae.scale).square().sum()
        results.append((output, torch.autograd.grad(loss, list(sae.parameters()))))
    assert_close(*results, atol=1e-3, rtol=1e-4)


def test_training_learns_a_dictionary_that_loads_with_its_scale(tmp_path):
    data = stored(tmp_path, sparse_data(4000))
    learner = SaeLearner(data, [7], replace(SETTINGS, epochs=12, learning_rate=0.01), 0, CPU)
    fit(learner, Place.at(tmp_path / "checkpoint"))
    measured = learner.finish(Place.at(tmp_path))["layers"]["7"]
    assert measured["fvu"] < 0.1
    assert not torch.backends.cuda.matmul.allow_tf32
    sae, x = Sae.load(sae_file(Place.at(tmp_path), 7)), data.held_out()[:, 0]
    fvu = (sae.decode(sae.encode(x)) - x).square().sum() / (x - x.mean(0)).square().sum()
    assert fvu.item() == pytest.approx(measured["fvu"])


def test_the_relu_penalty_warms_up_and_then_buys_sparsity(tmp_path):
    data, active = stored(tmp_path, sparse_data(4000)), []
    for sparsity in 0.0, 1.0:
        settings = replace(SETTINGS, kind="relu", sparsity=sparsity, epochs=10, learning_rate=0.01)
        learner = SaeLearner(data, [7], settings, 0, CPU)
        first = learner.loss(data.held_out(), ALONE)
        assert first.item() == pytest.approx(learner.gauges["fvu/layer 7"].item())
        fit(learner, Place.at(tmp_path / "checkpoint"))
        active.append(learner.finish(Place.at(tmp_path))["layers"]["7"])
    assert active[1]["l0"] < active[0]["l0"] / 3
    assert active[1]["fvu"] < 0.3
    assert Sae.load(sae_file(Place.at(tmp_path), 7)).k == 0


def test_bfloat16_products_train_about_as_well(tmp_path):
    data, fvu = stored(tmp_path, sparse_data(2000)), []
    for dtype in "float32", "bfloat16":
        learner = SaeLearner(data, [0], replace(SETTINGS, dtype=dtype, learning_rate=0.01), 0, CPU)
        fit(learner, Place.at(tmp_path / "checkpoint"))
        fvu.append(learner.finish(Place.at(tmp_path))["layers"]["0"]["fvu"])
    assert fvu[0] != fvu[1] == pytest.approx(fvu[0], abs=0.03)


def test_a_step_at_the_papers_size_never_holds_every_latent_of_every_token(tmp_path):
    """Those would be 2 GiB: 4,096 tokens by 131,072 latents."""
    settings = SaeSettings(expansion=8192, k=256, batch_size=4096, dtype="float32")
    learner = SaeLearner(stored(tmp_path, sparse_data(4400)), [0], settings, 0, CPU)
    learner.idle[0, ::2] = learner.dead_after
    with torch.profiler.profile(profile_memory=True) as profile:
        learner.loss(next(learner.batches(0)), ALONE).backward()
    events = sorted(profile.events(), key=lambda event: event.time_range.start)
    assert learner.saes[0].W_dec.grad.shape == (131_072, 16)
    assert 2**24 < max(accumulate(event.self_cpu_memory_usage for event in events)) < 2**29


def test_curves_are_written_for_tensorboard_and_carry_on_after_a_stop(tmp_path):
    folder = Place.at(tmp_path / "stage")
    for steps in range(4), range(2, 6):
        curves = Curves(folder)
        for step in steps:
            curves.add(step, 6, {"loss": torch.tensor(float(steps.start))})
        curves.save()
    expected = [[0, 0], [1, 0], [2, 2], [3, 2], [4, 2], [5, 2]]
    assert (folder / "curves.json").read_json() == {"loss": expected}
    data, events = (folder / "curves.tfevents").read(), []
    while data:  # a record is its length, a checksum, an event and another checksum
        size = int.from_bytes(data[:8], "little")
        events.append(Event.FromString(data[12 : 12 + size]))
        data = data[16 + size :]
    assert [[e.step, value.simple_value] for e in events for value in e.summary.value] == expected


def test_a_dead_latent_gets_a_gradient_and_comes_back(tmp_path):
    settings = replace(SETTINGS, expansion=1, epochs=20, learning_rate=0.03)
    learner = SaeLearner(stored(tmp_path, sparse_data(2000)), [0], settings, 0, CPU)
    (sae,), batch = learner.saes, next(learner.batches(0))
    sae.b_enc.data[5] = -6.0
    learner.loss(batch, ALONE).backward()
    assert not sae.W_enc.grad[5].any()
    learner.idle[0, 5] = learner.dead_after
    learner.loss(batch, ALONE).backward()
    assert sae.W_enc.grad[5].any()
    fit(learner, Place.at(tmp_path / "checkpoint"))
    codes = sae.encode(learner.data.held_out()[:, 0])
    assert 5 in codes.indices[codes.values > 0]


@pytest.mark.parametrize(("kind", "buffer_bytes"), [("topk", 2**30), ("relu", 1)])
def test_stop_and_resume_equals_an_uninterrupted_run(tmp_path, kind, buffer_bytes):
    data = stored(tmp_path, sparse_data(1000), buffer_bytes=buffer_bytes)
    whole, first, second = (
        SaeLearner(data, [0], replace(SETTINGS, kind=kind), 0, CPU) for _ in range(3)
    )
    fit(whole, Place.at(tmp_path / "unused"))

    def stop(step):
        if step == 20:
            raise KeyboardInterrupt

    checkpoint, steps = Place.at(tmp_path / "checkpoint"), []
    with pytest.raises(KeyboardInterrupt):
        fit(first, checkpoint, on_step=stop, checkpoint_seconds=0)
    fit(second, checkpoint, on_step=steps.append)
    assert steps == list(range(21, whole.steps + 1))
    assert_close(second.state_dict(), whole.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("rows", [5, 1])
def test_two_workers_shares_of_an_uneven_batch_add_up_to_the_whole(tmp_path, rows):
    class Apart(Team):
        def sum(self, tensor):
            return tensor

    learner = SaeLearner(stored(tmp_path, sparse_data(100)), [0], SETTINGS, 0, CPU)
    batch, weights = next(learner.batches(0))[:rows], list(learner.parameters())
    whole, first, second = (
        torch.autograd.grad(learner.loss(batch, team), weights)
        for team in (ALONE, Apart(0, 2), Apart(1, 2))
    )
    assert_close([a + b for a, b in zip(first, second, strict=True)], whole)


def test_a_loss_that_is_not_finite_stops_training(tmp_path):
    learner = SaeLearner(stored(tmp_path, sparse_data(100)), [0], SETTINGS, 0, CPU)
    learner.saes[0].b_dec.data[0] = torch.inf
    with pytest.raises(UnmirageError, match="not finite at step 0"):
        fit(learner, Place.at(tmp_path / "checkpoint"))


def test_fewer_rows_than_a_batch_still_train(tmp_path):
    learner = SaeLearner(stored(tmp_path, sparse_data(5), shards=1), [0], SETTINGS, 0, CPU)
    assert [len(batch) for batch in learner.batches(0)] == [5, 5, 5]


@pytest.mark.parametrize("buffer_bytes", [1, 2**30])
def test_an_epoch_has_each_training_row_once_and_no_held_out_one(tmp_path, buffer_bytes):
    data = stored(tmp_path, torch.arange(300.0)[:, None, None], buffer_bytes=buffer_bytes)
    batches = data.batches(19, 0, torch.zeros(3).long(), CPU)
    epoch = torch.cat([next(batches) for _ in range(data.rows // 19)]).flatten().tolist()
    assert epoch != sorted(epoch)
    assert sorted(epoch + data.held_out().flatten().tolist()) == list(range(300))


def test_the_score_within_each_answer_ignores_a_feature_for_the_answer():
    """No is said too often. Latent 0 fires on Yes, and latent 1 on a third of right answers."""
    said_yes = torch.tensor([True] * 10 + [False] * 12)
    correct = torch.tensor([True] * 9 + [False] + [True] * 3 + [False] * 9)
    x = torch.stack([said_yes, correct & (torch.arange(22) % 3 == 0)], dim=1).float()
    sae = Sae.holding(0, W_enc=torch.eye(2), W_dec=torch.eye(2))
    assert separation(sae, x, correct).tolist() == pytest.approx([9 / 12 - 1 / 10, 1 / 3])
    assert separation_within(sae, x, correct, said_yes).tolist() == pytest.approx([0, 1 / 3])


def test_recording_keeps_the_real_tokens_and_captions_an_image_that_has_none(engine, pictures):
    stock, settings = Stock(engine), RecordSettings(layers=(0, 2))
    given = engine.family.answer_tokens("A cat. A dog.")
    own = engine.map(BASE.answer, pictures[:1])[0].tokens
    for captions, tokens in [(("A cat.", "A dog."), given), ((), own)]:
        job = partial(record, sample=Sample("", "", captions), settings=settings)
        outputs = stock.forward(pictures[0], engine.settings.prompt, tokens)[1]
        expected = torch.stack([outputs[0], outputs[2]], dim=1)[1:].cpu()
        assert_close(engine.map(job, pictures)[0], expected, atol=2e-3, rtol=1e-3)


def test_a_token_that_is_huge_at_one_layer_goes_from_all():
    states = torch.ones(5, 2, 4)
    states[3, 1] *= 78
    assert torch.equal(without_outliers(states, 10), torch.ones(4, 2, 4))
