/* What is known of an architecture: its description under data/architectures, and the names that
 * llama.cpp gives its tensors. */
#pragma once

#include "base/json.h"

#include <stdint.h>

/* A new reference to the description with this name of llama.cpp's, such as "qwen3moe", or NULL. In
 * that case `known`, which may be NULL, lists the names that have one. */
json_t *architecture_describe(const char *name, GString *known);
/* The same by transformers' model_type, such as "qwen3_moe". */
json_t *architecture_describe_model_type(const char *model_type, GString *known);

/* A new reference to the description in a file under data/, with everything that it inherits
 * through "extends" and "with". */
json_t *architecture_load_description(const char *file);

#define GGUF_BLOCK "blk."
#define GGUF_EMBEDDING "token_embd.weight"
#define GGUF_OUTPUT "output.weight"

/* "blk.7.attn_q.weight" gives block 7 and ".attn_q.weight". NULL for a name outside the blocks. */
const char *gguf_split_block_name(const char *name, uint64_t *block);
