/* What is known of an architecture: its description, under data/architectures or the user's own,
 * and the names that llama.cpp gives its tensors. Every description and list returned is new. */
#pragma once

#include "base/json.h"
#include "model/model.h"

#include <stdint.h>

/* The description with this name of llama.cpp's, such as "qwen3moe"; or NULL. The model's own
 * serves where none is built in. */
json_t *architecture_describe(const Model *model, const char *name);
/* The same by a folder's model_type, such as "qwen3_moe". */
json_t *architecture_describe_folder(const Model *model);

/* By llama.cpp's name, among the built-in descriptions alone. */
json_t *architecture_built_in(const char *name);
/* Whether one of them has the name, with or without a runtime. */
bool architecture_converts(const char *name);
/* Those that have a built-in description. */
GStrv architecture_model_types(void);

/* A description's file is named as in "extends": by its path under data/. */
#define DESCRIPTION_FOLDER "architectures/"
char *description_file(const char *model_type);
bool description_is_built_in(const char *file);
/* The built-in files that a description may inherit from. */
GStrv description_bases(void);
/* A built-in file; if it `inherits`, with all that "extends" and "with" bring. */
json_t *description_load(const char *file, bool inherits);

/* Lays one description over another. Objects merge member by member, and null removes what is
 * inherited. Block settings come after the inherited ones. */
void description_lay_over(json_t *merged, json_t *own);
/* Whether it gives llama.cpp's name as its architecture or as a variant, and has a runtime. */
bool description_names(const json_t *description, const char *name);

#define GGUF_BLOCK "blk."
#define GGUF_EMBEDDING "token_embd.weight"
#define GGUF_OUTPUT "output.weight"

/* "blk.7.attn_q.weight" gives block 7 and ".attn_q.weight". NULL for a name outside the blocks. */
const char *gguf_split_block_name(const char *name, uint64_t *block);
