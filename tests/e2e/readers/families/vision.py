"""Multimodal models. test_projectors.py checks their encoders."""

import json

from safetensors.torch import load_file, save_file

from support.families import Family
from support.folders import END_ID, byte_level_tokenizer

IMAGE, AUDIO = END_ID + 1, END_ID + 2
NORMALIZED = {"image_mean": [0.48, 0.45, 0.4], "image_std": [0.26, 0.28, 0.3]}
UNNORMALIZED = {"do_normalize": False, "image_mean": [0.0] * 3, "image_std": [1.0] * 3}


def with_processor(settings, nested=False, then=None):
    """transformers 5 nests the image processor's settings in those of the whole processor."""

    def publish(folder):
        name = "processor_config.json" if nested else "preprocessor_config.json"
        (folder / name).write_text(
            json.dumps({"image_processor": settings} if nested else settings)
        )
        if then:
            then(folder)

    return publish


def adding_tokens(*texts):
    """The first gets the number IMAGE."""

    def add(folder):
        tokenizer = byte_level_tokenizer()
        (end,) = added = tokenizer["added_tokens"]
        added += [end | {"id": IMAGE + i, "content": text} for i, text in enumerate(texts)]
        (folder / "tokenizer.json").write_text(json.dumps(tokenizer))

    return add


def rewrite_tensors(folder, change):
    tensors = load_file(folder / "model.safetensors")
    save_file(
        dict(change(*item) for item in tensors.items()),
        folder / "model.safetensors",
        {"format": "pt"},
    )


def wrap_siglip(folder):
    """The published names have one more module than transformers 5 has."""
    rewrite_tensors(
        folder, lambda name, t: (name.replace("vision_tower.", "vision_tower.vision_model."), t)
    )


def transpose_experts(folder):
    """The published stacks are [experts, inputs, outputs]."""

    def transposed(name, stack):
        by_outputs = ".experts." in name and stack.shape[1] == (64 if "down" in name else 2 * 96)
        return name, stack.mT.contiguous() if by_outputs else stack

    rewrite_tensors(folder, transposed)


def flatten_config(folder):
    """As Qwen2.5-VL was published, with no text_config and with the older RoPE keys."""
    config = json.loads((folder / "config.json").read_text())
    text = config.pop("text_config")
    rope = text.pop("rope_parameters")
    text["rope_theta"] = rope["rope_theta"]
    text["rope_scaling"] = {"type": "mrope", "mrope_section": rope["mrope_section"]}
    (folder / "config.json").write_text(json.dumps(text | config))


def mrope(*sections):
    return {"rope_type": "default", "rope_theta": 1e4, "mrope_section": list(sections)}


ENCODER = dict(hidden_size=32, intermediate_size=64, num_hidden_layers=2, num_attention_heads=2)
QWEN_ENCODER = dict(hidden_size=32, intermediate_size=64, num_heads=2, out_hidden_size=64, depth=4)
QWEN3_ENCODER = dict(QWEN_ENCODER, patch_size=4, num_position_embeddings=64)
QWEN3_VL = dict(
    vision_config=dict(QWEN3_ENCODER, deepstack_visual_indexes=[1, 3]), image_token_id=IMAGE
)
QWEN3_TEXT = dict(num_hidden_layers=3, head_dim=32, rope_parameters=mrope(6, 5, 5))
PUBLISHED_MROPE = dict(head_dim=128, rope_parameters=mrope(24, 20, 20) | {"rope_theta": 5e6})
IDEFICS3 = dict(vision_config=dict(ENCODER, image_size=32, patch_size=4), image_token_id=IMAGE)
IDEFICS3_PROCESSOR = with_processor(
    NORMALIZED | {"size": {"longest_edge": 32}},
    then=adding_tokens("<image>", "<fake_token_around_image>", "<global-img>", "\n\n"),
)
PIXTRAL_PROCESSOR = with_processor(NORMALIZED, then=adding_tokens("[IMG]", "[IMG_BREAK]"))
PIXTRAL = dict(
    ENCODER,
    num_hidden_layers=3,
    model_type="pixtral",
    image_size=64,
    patch_size=4,
    hidden_act="silu",
)
MISTRAL = dict(model_type="mistral", head_dim=32, sliding_window=None)
GEMMA4_TEXT = dict(
    layer_types=["sliding_attention", "full_attention"],
    head_dim=16,
    global_head_dim=32,
    sliding_window=128,
    use_bidirectional_attention="vision",
)
GEMMA4_ENCODER = dict(
    ENCODER, num_key_value_heads=2, head_dim=16, patch_size=4, position_embedding_size=16
)
GEMMA4_TOKENS = dict(image_token_id=IMAGE, audio_token_id=AUDIO)


def set_clamps(model):
    for number, (name, clamp) in enumerate(model.named_buffers()):
        if name.endswith(("put_min", "put_max", "std_scale", "std_bias")):
            clamp.fill_((1 + number % 7 / 8) * (-1 if name.endswith("min") else 1))


FAMILIES = {
    "qwen3_vl": Family("qwen3_vl", QWEN3_TEXT, towers=QWEN3_VL, publish=with_processor(NORMALIZED)),
    "qwen3_vl_moe": Family(
        "qwen3_vl_moe",
        dict(
            QWEN3_TEXT,
            **PUBLISHED_MROPE,
            num_experts=4,
            num_experts_per_tok=2,
            moe_intermediate_size=96,
            tie_word_embeddings=False,
        ),
        towers=QWEN3_VL,
        publish=with_processor(NORMALIZED, nested=True, then=transpose_experts),
    ),
    "qwen3_5-vision": Family(
        "qwen3_5",
        dict(
            layer_types=["linear_attention", "full_attention"],
            head_dim=64,
            linear_num_key_heads=2,
            linear_num_value_heads=2,
            linear_key_head_dim=16,
            linear_value_head_dim=16,
            rope_parameters=mrope(3, 3, 2) | {"partial_rotary_factor": 0.25},
        ),
        towers=dict(vision_config=QWEN3_ENCODER, image_token_id=IMAGE),
        shifted_norms=("*layernorm*", "*[qk]_norm.*", "*model.norm.*"),
        publish=with_processor(NORMALIZED),
        whole=False,
    ),
    "qwen2_5_vl": Family(
        "qwen2_5_vl",
        dict(rope_parameters=mrope(2, 3, 3), rms_norm_eps=1e-6),
        towers=dict(
            vision_config=dict(QWEN_ENCODER, fullatt_block_indexes=[1, 3]), image_token_id=IMAGE
        ),
        publish=with_processor(NORMALIZED, then=flatten_config),
        tolerance=1e-4,  # llama.cpp does not read the epsilon of this architecture's norms
    ),
    "idefics3": Family(
        "idefics3",
        dict(architectures=["VLlama3ForCausalLM"]),
        towers=IDEFICS3,
        publish=IDEFICS3_PROCESSOR,
    ),
    "smolvlm": Family("smolvlm", towers=IDEFICS3, publish=IDEFICS3_PROCESSOR, whole=False),
    "gemma3-vision": Family(
        "gemma3",
        dict(
            head_dim=32,
            query_pre_attn_scalar=32,
            sliding_window=128,
            sliding_window_pattern=2,
            vocab_size=END_ID + 1,
        ),
        towers=dict(IDEFICS3, mm_tokens_per_image=16, image_token_id=END_ID + 1),
        shifted_norms=("*language_model*", "*soft_emb_norm*"),
        publish=with_processor(NORMALIZED | {"image_seq_length": 16}, then=wrap_siglip),
        tolerance=2e-3,  # llama.cpp looks GELU up in a table of F16
        whole=False,
    ),
    "gemma4-vision-audio": Family(
        "gemma4",
        dict(GEMMA4_TEXT, hidden_size_per_layer_input=0),
        towers=dict(
            vision_config=dict(GEMMA4_ENCODER, standardize=True),
            audio_config=dict(
                hidden_size=32, num_hidden_layers=1, num_attention_heads=2, output_proj_dims=96
            ),
            **GEMMA4_TOKENS,
        ),
        prepare=set_clamps,
        publish=with_processor(UNNORMALIZED, nested=True),
        tolerance=2e-3,
        whole=False,
    ),
    "gemma4_unified-vision-audio": Family(
        "gemma4_unified",
        GEMMA4_TEXT,
        towers=dict(
            vision_config=dict(
                patch_size=4, mm_embed_dim=64, output_proj_dims=64, mm_posemb_size=16
            ),
            audio_config={},
            **GEMMA4_TOKENS,
        ),
        publish=with_processor(UNNORMALIZED, nested=True),
        tolerance=2e-3,
        whole=False,
    ),
    "pixtral": Family(
        "llava",
        MISTRAL,
        towers=dict(
            vision_config=PIXTRAL,
            vision_feature_layer=-1,
            vision_feature_select_strategy="full",
            image_token_id=IMAGE,
        ),
        publish=PIXTRAL_PROCESSOR,
    ),
    "mistral3-vision": Family(
        "mistral3",
        MISTRAL,
        towers=dict(vision_config=dict(PIXTRAL, hidden_act="gelu"), image_token_id=IMAGE),
        publish=PIXTRAL_PROCESSOR,
        whole=False,
    ),
}
