/* What the readers accept. Each limit is well above what real models bring, and is checked before
 * memory is set aside for the thing that it bounds. */
#pragma once

enum {
    LIMIT_HEADER_BYTES = 128 << 20, /* of one GGUF or safetensors file */
    LIMIT_TENSORS = 500000,         /* in a file, and in a model */
    LIMIT_NAME_BYTES = 1024,        /* of a tensor */
    LIMIT_GGUF_KEYS = 16384,
    LIMIT_GGUF_KEY_BYTES = 65535,
    LIMIT_SAFETENSORS_NOTE_BYTES = 16 << 20, /* __metadata__, or an unknown key's value */
    LIMIT_COMPANION_BYTES = 128 << 20        /* config.json, tokenizer.json, an index */
};
