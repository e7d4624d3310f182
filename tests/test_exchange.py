"""SAEs to and from other programs, checked against those programs, and steering with them."""

import json

import pytest
import torch
from torch.testing import assert_close

from tests.engine.stock import Stock
from tests.test_sae import seeded
from unmirage.engine.method import BASE, Request
from unmirage.engine.scene import Branch
from unmirage.errors import UnmirageError
from unmirage.methods import build
from unmirage.methods.kit import Kit
from unmirage.methods.names import recipe_named
from unmirage.sae.exchange import export_saelens, load_foreign
from unmirage.sae.model import Sae
from unmirage.storage import Place

X = 3 + 5 * torch.randn(40, 32, generator=seeded())


def dense(sae, x):
    codes = sae.encode(x)
    return torch.zeros(len(x), sae.latents).scatter(1, codes.indices, codes.values)


def shaken(module):
    torch.manual_seed(0)
    for parameter in module.requires_grad_(False).parameters():
        parameter.add_(0.3 * torch.randn_like(parameter))
    return module


def exported(folder, engine, k=4, layer=1):
    sae = shaken(Sae.around(X, 64, k, seeded()))
    export_saelens(sae, layer, "someone/model", engine.fingerprint, Place.at(folder))
    return sae


@pytest.mark.parametrize("k", [4, 0])
def test_saelens_loads_our_export_and_gives_the_same_codes(tmp_path, engine, k):
    ours = exported(tmp_path, engine, k)
    theirs = pytest.importorskip("sae_lens").SAE.load_from_disk(tmp_path)
    assert theirs.cfg.metadata.hook_name == "blocks.1.hook_resid_post"
    assert_close(theirs.encode(X), dense(ours, X), atol=1e-4, rtol=1e-4)
    assert_close(theirs(X), ours(X), atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("TopKSAE", {"k": 4}),
        ("TopKSAE", {"k": 4, "rescale_acts_by_decoder_norm": True}),
        ("StandardSAE", {"apply_b_dec_to_input": False}),
    ],
)
def test_we_load_saelens(tmp_path, kind, options):
    lens = pytest.importorskip("sae_lens")
    theirs = shaken(getattr(lens, kind)(getattr(lens, f"{kind}Config")(32, 64, **options)))
    theirs.cfg.metadata.hook_name = "blocks.3.hook_resid_pre"
    theirs.save_model(tmp_path)
    ours = load_foreign(str(tmp_path))
    assert ours.layer == 2
    assert_close(dense(ours.sae, X), theirs.encode(X), atol=1e-4, rtol=1e-4)
    assert_close(ours.sae(X), theirs(X), atol=1e-3, rtol=1e-4)


def test_we_load_sparsify_whose_format_one_published_sae_has(tmp_path, monkeypatch):
    monkeypatch.setenv("SPARSIFY_DISABLE_TRITON", "1")
    sparsify = pytest.importorskip("sparsify")
    theirs = shaken(sparsify.SparseCoder(32, sparsify.SparseCoderConfig(num_latents=64, k=4)))
    theirs.save_to_disk(folder := tmp_path / "llama3-llava-next-8b-hf-sae-131k/model.layers.24")
    ours = load_foreign(str(folder))
    assert (ours.layer, ours.model) == (24, "llava-hf/llama3-llava-next-8b-hf")
    assert_close(ours.sae(X), theirs(X).sae_out, atol=1e-3, rtol=1e-4)


def save_vlm_sae(file):
    layers = shaken(
        torch.nn.ModuleDict({"fc1": torch.nn.Linear(32, 64), "fc2": torch.nn.Linear(64, 32)})
    )
    torch.save({f"module.{name}": value for name, value in layers.state_dict().items()}, file)
    return layers


def test_the_other_published_sae_reads_the_blocks_input_at_its_own_scale(tmp_path):
    layers = save_vlm_sae(file := tmp_path / "sae_final_layer24_8x_norm13.5.pkl")
    ours, scale = load_foreign(str(file)), 32**0.5 / 13.5
    assert ours.layer == 23
    assert_close(
        ours.sae(X), layers.fc2(layers.fc1(scale * X).relu()) / scale, atol=1e-3, rtol=1e-4
    )


def first_logits(engine, name, picture):
    method = build(recipe_named(name, None), Kit(engine))

    async def job(scene):
        branch = await method.parts[0].prepare(scene, Branch("describe"))
        return await Request(scene, branch, (), 1).logits(scene.lane, [])

    return engine.map(job, [picture])[0]


def test_a_published_feature_steers_with_no_run_even_without_its_scale(tmp_path, engine, pictures):
    layers = save_vlm_sae(file := tmp_path / "sae_final_layer2_8x_norm.pkl")
    column, stock = layers.fc2.weight[:, 7], Stock(engine)
    hook = stock.blocks[1], lambda x: x + 15 * column / column.norm()
    expected = stock.forward(pictures[0], "describe", hooks=[hook])[0]
    name = f"save:sae={file},feature=7,strength=15"
    assert_close(first_logits(engine, name, pictures[0]), expected, atol=2e-3, rtol=1e-3)
    with pytest.raises(UnmirageError, match="lost its scale"):
        first_logits(engine, f"{name},mode=clamp", pictures[0])


@pytest.mark.parametrize("mode", ["clamp", "reconstruct"])
def test_clamping_follows_equations_10_to_13(tmp_path, engine, pictures, mode):
    exported(tmp_path, engine)
    sae, stock = load_foreign(str(tmp_path)).sae, Stock(engine)

    def rebuild(x):
        z = ((x - sae.b_dec) @ sae.W_enc.T + sae.b_enc).relu()
        if mode == "clamp":
            z[..., 7] = 90 / sae.W_dec[7].norm()
        return torch.zeros_like(z).scatter(-1, *reversed(z.topk(4))) @ sae.W_dec + sae.b_dec

    expected = stock.forward(pictures[0], "describe", hooks=[(stock.blocks[1], rebuild)])[0]
    name = f"save:sae={tmp_path},feature=7,strength=90,mode={mode}"
    assert_close(first_logits(engine, name, pictures[0]), expected, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("config", "flags", "message"),
    [
        ({"unmirage": {"weights": "other"}}, "", "made for other weights"),
        ({"unmirage": {}}, "", "made for someone/model"),
        ({"unmirage": {}}, ",any_model=true", "give strength"),
        ({"hook_name": "blocks.1.hook_mlp_out"}, "", "not the residual stream"),
        ({"hook_name": "blocks.9.hook_resid_post"}, "", "layer 9 is out of range"),
        ({"hook_name": None}, "", "does not name its layer"),
        ({"architecture": "jumprelu"}, "", "architecture is jumprelu"),
        ({}, ",layer=2", "reads block 1"),
        ({}, ",feature=64", "features are 0 to 63"),
    ],
)
def test_an_sae_that_does_not_fit_is_refused(tmp_path, engine, config, flags, message):
    exported(tmp_path, engine)
    written = json.loads((tmp_path / "cfg.json").read_text())
    written["metadata"] |= config
    (tmp_path / "cfg.json").write_text(json.dumps(written))
    with pytest.raises(UnmirageError, match=message):
        build(recipe_named(f"save:sae={tmp_path},feature=1,alpha=0.1{flags}", None), Kit(engine))


def test_another_width_and_a_pickle_with_code_are_refused(tmp_path, engine):
    export_saelens(
        Sae.around(X[:, :8], 16, 2, seeded()), 1, "m", engine.fingerprint, Place.at(tmp_path)
    )
    with pytest.raises(UnmirageError, match="is 8 wide, and the model 32"):
        Kit(engine).sae(None, str(tmp_path))
    torch.save({"fc1.weight": BASE}, tmp_path / "layer2.pkl")
    with pytest.raises(UnmirageError, match="cannot be used"):
        load_foreign(str(tmp_path / "layer2.pkl"))
