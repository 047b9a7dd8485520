/* What the parsers accept. Each limit is well above what real models bring, and is checked before
 * memory is set aside for the thing that it bounds. quantplan(1) states every one. */
#pragma once

enum {
    LIMIT_HEADER_BYTES = 128 << 20, /* of one GGUF or safetensors file */
    LIMIT_TENSORS = 500000,         /* in a file, and in a model */
    LIMIT_NAME_BYTES = 1024,        /* of a tensor */
    LIMIT_GGUF_KEYS = 16384,
    LIMIT_GGUF_KEY_BYTES = 65535,
    LIMIT_SAFETENSORS_NOTE_BYTES = 16 << 20, /* __metadata__, or an unknown key's value */
    LIMIT_MARKER_BYTES = 64 << 10,           /* of a tensor that describes a quantized layer */
    LIMIT_COMPANION_BYTES = 128 << 20,       /* config.json, tokenizer.json, an index */
    LIMIT_TOKENS = 2000000,                  /* and as many merges */

    LIMIT_JSON_VALUES = 1000000, /* in a document, besides its tensors, tokens and merges */
    LIMIT_JSON_STRING_BYTES = 16 << 20,
    LIMIT_JSON_DEPTH = 64,

    LIMIT_MANIFEST_BYTES = 1 << 20,
    LIMIT_MANIFEST_EXTENT_BYTES = 2 << 20, /* with its aliases written out */
    LIMIT_MANIFEST_WORD_BYTES = 4096,
    LIMIT_MANIFEST_DEPTH = 32,

    LIMIT_DESCRIPTION_BYTES = 256 << 10, /* of a user's description of an architecture */
    LIMIT_DESCRIPTION_CHAIN = 8,         /* of the user's files that inherit in a row */
    LIMIT_DESCRIPTION_ITEMS = 512,       /* in a list or an object */
    LIMIT_DESCRIPTION_TEXT_BYTES = 2048,
    LIMIT_DESCRIPTION_FORMULA_WORDS = 128, /* of a derived key, written out */

    LIMIT_CORPUS_BYTES = 128 << 20, /* that are read of a calibration text */
    LIMIT_HUB_FILES = 100000
};
