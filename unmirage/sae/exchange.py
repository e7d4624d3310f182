"""Other programs' SAEs, each at its own hook point and scale, and ours in SAELens's format."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from unmirage.errors import UnmirageError
from unmirage.records import read_text
from unmirage.sae.model import Sae
from unmirage.storage import Place

_SAELENS, _SPARSIFY, _CONFIG = "sae_weights.safetensors", "sae.safetensors", "cfg.json"
_PUBLISHED = {
    "vlm-saes": "llava-hf/llava-v1.6-mistral-7b-hf",
    "llama3-llava-next-8b-hf-sae-131k": "llava-hf/llama3-llava-next-8b-hf",
}
"""The models of SAVE's two SAEs, whose files do not name them, by the name of the repository."""


@dataclass(frozen=True)
class Foreign:
    sae: Sae
    layer: int | None
    """The block whose output it reads, where its files say."""
    model: str | None = None
    weights: str | None = None
    """The fingerprint, which our own exports carry."""

    def mismatch(self, model: str, weights: str) -> str | None:
        """The model that it was made for, if that is known to be another."""
        if self.weights:
            return None if self.weights == weights else f"other weights ({self.model})"
        names = (Path(name.partition("@")[0]).name.lower() for name in (model, self.model or model))
        return None if len(set(names)) == 1 else self.model


def locate(source: str) -> Path:
    """A path, or hf-hub:OWNER/REPOSITORY/PATH, which downloads only PATH. PATH may hold a *."""
    if not source.startswith("hf-hub:"):
        if not (path := Path(source).expanduser()).exists():
            raise UnmirageError(f"there is no SAE at {source}")
        return path.absolute()
    parts = source.removeprefix("hf-hub:").split("/")
    inside = "/".join(parts[2:])
    folder = from_hub("/".join(parts[:2]), [inside, f"{inside}/*"] if inside else None)
    if len(found := list(folder.glob(inside)) if inside else [folder]) != 1:
        raise UnmirageError(f"{source} should name one SAE, and names {len(found)}")
    return found[0]


def from_hub(repository: str, patterns: list[str] | None) -> Path:
    from huggingface_hub import errors, snapshot_download

    try:
        return Path(snapshot_download(repository, allow_patterns=patterns))
    except (errors.HFValidationError, OSError) as error:
        problem = f"the hub does not serve {repository} ({type(error).__name__})"
        raise UnmirageError(problem) from error


def stamp(source: str) -> str:
    """Changes when the SAE's files do."""
    path = locate(source)
    files = sorted(path.glob("*.safetensors")) if path.is_dir() else [path]
    return repr([(file.stat().st_size, file.stat().st_mtime_ns) for file in files])


def load_foreign(source: str) -> Foreign:
    path = locate(source)
    published = next((model for name, model in _PUBLISHED.items() if name in str(path)), None)
    try:
        if (path / _SAELENS).exists():
            return _saelens(json.loads(read_text(path / _CONFIG)), load_file(path / _SAELENS))
        if (path / _SPARSIFY).exists():
            return _sparsify(path, published)
        if path.suffix in (".pkl", ".pt"):
            return _vlm_saes(path, published)
    except KeyError as error:
        raise UnmirageError(f"the SAE at {source} lacks {error}") from error
    except (SafetensorError, UnpicklingError, RuntimeError, ValueError) as error:
        problem = str(error).splitlines()[0]
        raise UnmirageError(f"the SAE at {source} cannot be used: {problem}") from error
    raise UnmirageError(f"{source} is no .pkl, and no folder with {_SAELENS} or {_SPARSIFY}")


def export_saelens(sae: Sae, layer: int, model: str, weights: str, folder: Place) -> None:
    """The scale is folded into the weights, so SAELens takes raw residuals to the same codes."""
    tensors = {
        "W_enc": sae.W_enc.T * sae.scale,
        "b_enc": sae.b_enc,
        "W_dec": sae.W_dec / sae.scale,
        "b_dec": sae.b_dec / sae.scale,
    }
    metadata = {
        "sae_lens_version": "6.0.0",  # of the format
        "model_name": model.partition("@")[0],
        "hook_name": f"blocks.{layer}.hook_resid_post",
        "unmirage": {"weights": weights, "median_norm": sae.median_norm.item()},
    }
    kind = {"architecture": "topk", "k": sae.k} if sae.k else {"architecture": "standard"}
    shape = {"d_in": sae.width, "d_sae": sae.latents, "dtype": "float32", "device": "cpu"}
    inputs = {"apply_b_dec_to_input": True, "normalize_activations": "none"}
    (folder / _SAELENS).write_tensors(tensors)
    (folder / _CONFIG).write_json(kind | shape | inputs | {"metadata": metadata})


def _saelens(config: dict[str, Any], tensors: dict[str, Tensor]) -> Foreign:
    config = config | config.get("metadata", {})  # before version 6 there was one level
    k = config.get("k") or config.get("activation_fn_kwargs", {}).get("k") or 0
    _require(config, "architecture", "standard", "topk")
    _require(config, "normalize_activations", "none", None, False)
    encoder, bias, decoder = (tensors[name].float() for name in ("W_enc", "b_enc", "W_dec"))
    if config.get("rescale_acts_by_decoder_norm"):
        norms = decoder.norm(dim=1)
        encoder, bias, decoder = encoder * norms, bias * norms, decoder / norms[:, None]
    centred = config.get("apply_b_dec_to_input", True)
    sae = _assemble(k, encoder.T, bias, decoder, tensors["b_dec"], centred)
    ours = config.get("unmirage", {})
    sae.median_norm.fill_(ours.get("median_norm", torch.inf))
    hook = config.get("hook_name") or config.get("hook_point")
    return Foreign(
        sae, _layer(hook) if hook else None, config.get("model_name"), ours.get("weights")
    )


def _sparsify(folder: Path, model: str | None) -> Foreign:
    config, tensors = json.loads(read_text(folder / _CONFIG)), load_file(folder / _SPARSIFY)
    _require(config, "activation", "topk")
    for switch in "transcode", "skip_connection", "signed":
        _require(config, switch, False)
    if (training := folder.parent / "config.json").exists():
        model = model or json.loads(read_text(training)).get("model")
    encoder = tensors["encoder.weight"], tensors["encoder.bias"]
    sae = _assemble(config["k"], *encoder, tensors["W_dec"], tensors["b_dec"], centred=True)
    return Foreign(sae, _layer(folder.name) if "layers." in folder.name else None, model)


def _vlm_saes(file: Path, model: str | None) -> Foreign:
    """Plain ReLU on the input of block L. The name holds L and the residuals' mean norm."""
    state = torch.load(file, map_location="cpu", weights_only=True)
    tensors = {name.removeprefix("module."): tensor for name, tensor in state.items()}
    encoder, decoder = tensors["fc1.weight"], tensors["fc2.weight"].T
    sae = _assemble(0, encoder, tensors["fc1.bias"], decoder, tensors["fc2.bias"], centred=False)
    norm, layer = (re.search(word + r"(\d+(\.\d+)?)", file.stem) for word in ("norm", "layer"))
    # SAVE's authors renamed the files without it. A direction does not need the scale.
    sae.scale.fill_(sae.width**0.5 / float(norm[1]) if norm else torch.nan)
    return Foreign(sae, int(layer[1]) - 1 if layer else None, model)


def _assemble(
    k: int, W_enc: Tensor, b_enc: Tensor, W_dec: Tensor, b_dec: Tensor, centred: bool
) -> Sae:
    """Ours take `b_dec` from their input, so for one that does not, the bias puts it back."""
    b_enc = b_enc if centred else b_enc.float() + W_enc.float() @ b_dec.float()
    return Sae.holding(k, W_enc=W_enc, b_enc=b_enc, W_dec=W_dec, b_dec=b_dec)


def _layer(hook: str) -> int:
    if not (found := re.search(r"(?:blocks|layers)\.(\d+)(?:\.hook_resid_(pre|post))?$", hook)):
        raise ValueError(f"it reads {hook}, which is not the residual stream")
    return int(found[1]) - (found[2] == "pre")


def _require(config: dict[str, Any], key: str, *allowed: object) -> None:
    if config.get(key, allowed[0]) not in allowed:
        raise ValueError(f"its {key} is {config[key]}, and only {allowed[0]} is supported")
