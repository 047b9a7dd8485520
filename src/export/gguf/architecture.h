/* A Hugging Face model's config.json, read through the description of its architecture
 * (data/architectures/MODEL_TYPE.json).
 *
 * Where blocks differ, each has a config of its own. Selecting a block puts that config in the
 * place of the model's, so the same formulas and conditions serve every block. */
#pragma once

#include "export/export.h"
#include "export/settings.h"
#include "model/architecture.h"

#define WHOLE_MODEL UINT32_MAX

typedef struct {
    const char *name; /* llama.cpp's */
    json_t *description;
    bool is_users;        /* the description is not built in */
    JsonSettings *config; /* of the selected block, or of the whole model */
    /* The model's values, and a list of each block's; both NULL where all blocks are alike. */
    json_t *whole, *blocks;
} Architecture;

/* For export->model. Refuses a model_type that has no description, and tells the way round. */
Architecture *architecture_open(Export *export, GError **error);
void architecture_free(Architecture *architecture);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Architecture, architecture_free)

/* A member of the description, or NULL. */
static inline json_t *architecture_part(const Architecture *architecture, const char *part)
{
    return json_object_get(architecture->description, part);
}

/* gguf_arch_key for the export's metadata, as a string that the export keeps. */
static inline const char *export_arch_key(Export *export, const char *name)
{
    return export_keep(export, gguf_arch_key(export->metadata, name));
}

/* A source's name without the first of the description's "prefixes" that it has. */
const char *architecture_bare_name(const Architecture *architecture, const char *name);

/* A formula's number of blocks. Under a user's description, whose rules may need no tensor that
 * would confirm that number, it is held to llama.cpp's limit. */
uint32_t architecture_count_blocks(const Architecture *architecture, const char *formula);
/* Without the block of a multi-token prediction (MTP) head. */
uint32_t architecture_main_block_count(const Architecture *architecture);
/* Includes the block of a head that is converted. */
uint32_t architecture_block_count(const Architecture *architecture);

/* `block` may be WHOLE_MODEL. */
void architecture_select_block(const Architecture *architecture, uint32_t block);
/* Selects and returns the first block from `first` on that meets a condition, or WHOLE_MODEL. */
uint32_t architecture_select_next(const Architecture *architecture, uint32_t first,
                                  const char *condition);

/* For a tensor of the MTP head's block, a new string: the name that the tensor would have in an
 * ordinary block after the last. NULL for any other tensor. */
char *architecture_mtp_name(const Architecture *architecture, const char *name);
