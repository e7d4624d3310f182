"""The real architectures and processor classes at tiny size, with random weights."""

import json

import torch
import transformers as hf
from safetensors.torch import save_file
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, processors

WORDS = """
    The A There It Yes No Is Please User Assistant a the is are there of in on with and near this
    image describe detail true yes no or red tall small person cat dog cup spoon bench car bird
    chair motorcycle table horse pizza clock book tree sky sits stands
"""
SPECIAL = [
    *("<unk>", "<s>", "</s>", "<pad>", "<image>", "<fake_token_around_image>", "<global-img>"),
    *("<end_of_utterance>", "<|image_pad|>", "<|video_pad|>", "<|vision_start|>", "<|vision_end|>"),
    *(f"<row_{row}_col_{column}>" for row in (1, 2) for column in (1, 2)),
]
VOCABULARY = {
    token: index
    for index, token in enumerate([*SPECIAL, *".,:?▁", *(f"▁{word}" for word in WORDS.split())])
}
TEXT = {
    "vocab_size": len(VOCABULARY),
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
    "initializer_range": 0.3,  # large, so that no two logits nearly tie
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 3,
}
VISION = {
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "image_size": 32,
    "patch_size": 8,
    "initializer_range": 0.2,
}
WINDOW = 12


def tokenizer():
    core = Tokenizer(models.WordLevel(VOCABULARY, unk_token="<unk>"))
    split = pre_tokenizers.Split(Regex("[.,:?]"), "isolated")
    core.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Metaspace(), split])
    core.decoder = decoders.Metaspace()
    core.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    core.add_special_tokens(SPECIAL)
    names = dict(zip(("unk_token", "bos_token", "eos_token", "pad_token"), SPECIAL, strict=False))
    return hf.PreTrainedTokenizerFast(tokenizer_object=core, **names)


def template(image):
    return (
        "{% for turn in messages %}{{ turn.role | capitalize }}: {% for part in turn.content %}"
        f"{{{{ '{image}' if part.type == 'image' else part.text }}}}"
        "{% endfor %} {% endfor %}Assistant:"
    )


def smolvlm(text=TEXT, vision=VISION, pooling=2):
    config = hf.Idefics3Config(
        vision_config=vision,
        text_config={"model_type": "llama", **text},
        image_token_id=VOCABULARY["<image>"],
        scale_factor=pooling,
        pad_token_id=3,
    )
    side = vision["image_size"]
    images = hf.Idefics3ImageProcessor(
        size={"longest_edge": pooling * side}, max_image_size={"longest_edge": side}
    )
    tokens = (side // vision["patch_size"] // pooling) ** 2
    return config, hf.Idefics3Processor(images, tokenizer(), tokens, template("<image>"))


def _llava(config, processor, images, text, vision=VISION, **extra):
    side = vision["image_size"]
    crop = {"size": {"shortest_edge": side}, "crop_size": {"height": side, "width": side}}
    return (
        config(
            vision_config=hf.CLIPVisionConfig(**vision),
            text_config=text,
            image_token_index=VOCABULARY["<image>"],
            **extra,
        ),
        processor(
            images(**crop, **extra),
            tokenizer(),
            patch_size=vision["patch_size"],
            vision_feature_select_strategy="default",
            num_additional_image_tokens=1,
            chat_template=template("<image>"),
        ),
    )


def llava(text=None, vision=VISION):
    text = text or hf.LlamaConfig(**TEXT | {"num_key_value_heads": 4})
    return _llava(hf.LlavaConfig, hf.LlavaProcessor, hf.CLIPImageProcessor, text, vision)


def llava_next(text=None):
    classes = hf.LlavaNextConfig, hf.LlavaNextProcessor, hf.LlavaNextImageProcessor
    pinpoints = [[32, 64], [64, 32], [64, 64]]
    return _llava(*classes, text or hf.LlamaConfig(**TEXT), image_grid_pinpoints=pinpoints)


def llava_next_mistral():
    return llava_next(hf.MistralConfig(**TEXT, sliding_window=WINDOW))


def _qwen(config, processor, vision, **text):
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 1, 1]}
    patches = {"patch_size": 4, "temporal_patch_size": 2}
    shared = {"depth": 3, "num_heads": 2, "spatial_merge_size": 2, "initializer_range": 0.2}
    sizes = {"size": {"shortest_edge": 256, "longest_edge": 4096}, "merge_size": 2, **patches}
    return (
        config(
            text_config={**TEXT, "rope_parameters": rope, **text},
            vision_config={**shared, **patches, **vision},
            image_token_id=VOCABULARY["<|image_pad|>"],
            video_token_id=VOCABULARY["<|video_pad|>"],
            vision_start_token_id=VOCABULARY["<|vision_start|>"],
            vision_end_token_id=VOCABULARY["<|vision_end|>"],
        ),
        processor(
            hf.Qwen2VLImageProcessor(**sizes),
            tokenizer(),
            hf.Qwen2VLVideoProcessor(**sizes),
            chat_template=template("<|vision_start|><|image_pad|><|vision_end|>"),
        ),
    )


def qwen2_vl():
    return _qwen(hf.Qwen2VLConfig, hf.Qwen2VLProcessor, {"embed_dim": 16, "hidden_size": 32})


def qwen2_5_vl():
    """Its upper two layers have a sliding window, and the lower two do not."""
    vision = {"hidden_size": 16, "intermediate_size": 32, "out_hidden_size": 32, "window_size": 16}
    window = {"use_sliding_window": True, "sliding_window": WINDOW, "max_window_layers": 2}
    vision["fullatt_block_indexes"] = [2]
    return _qwen(hf.Qwen2_5_VLConfig, hf.Qwen2_5_VLProcessor, vision, **window)


def instructblip():
    qformer = {key: VISION[key] for key in VISION.keys() - {"image_size", "patch_size"}}
    config = hf.InstructBlipConfig(
        vision_config=VISION,
        qformer_config={**qformer, "vocab_size": len(VOCABULARY), "encoder_hidden_size": 16},
        text_config={"model_type": "llama", **TEXT},
        num_query_tokens=5,
        image_token_index=VOCABULARY["<image>"],
    )
    images = hf.BlipImageProcessor(size={"height": 32, "width": 32})
    return config, hf.InstructBlipProcessor(images, tokenizer(), tokenizer(), num_query_tokens=5)


MODELS = (smolvlm, llava, llava_next, llava_next_mistral, qwen2_vl, qwen2_5_vl, instructblip)


def save_model(name, folder, seed=0):
    config, processor = globals()[name]()
    torch.manual_seed(seed)
    model = hf.AutoModelForImageTextToText.from_config(config)
    for key, parameter in model.named_parameters():
        if any(part in key for part in ("projector", "projection", "connector", "query_tokens")):
            torch.nn.init.normal_(parameter, std=0.2)  # or the image would hardly be seen
    model.generation_config.update(eos_token_id=2, pad_token_id=3, do_sample=True)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)


def save_clip(folder):
    import open_clip

    config = {
        "embed_dim": 16,
        "vision_cfg": {"image_size": 32, "layers": 1, "width": 64, "patch_size": 16},
        "text_cfg": {
            "context_length": 77,
            "vocab_size": 49408,
            "width": 16,
            "heads": 2,
            "layers": 1,
        },
    }
    torch.manual_seed(0)
    save_file(open_clip.CLIP(**config).state_dict(), folder / "open_clip_model.safetensors")
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    return f"local-dir:{folder}"
