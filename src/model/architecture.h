/* A Hugging Face model's architecture: its description under data/architectures (docs/models.md has
 * the schema), with its config.json read over that description's defaults. */
#pragma once

#include "base/json.h"
#include "export/settings.h"

typedef struct {
    const char *name; /* llama.cpp's */
    json_t *description;
    JsonSettings *config;
    /* NULL, or what the config holds for the model, and a list of what it does for each block; see
     * architecture.h. */
    json_t *whole, *blocks;
} Architecture;

/* Refuses a model_type that has no description, and tells the way round. */
Architecture *architecture_open(const Model *model, GError **error);
void architecture_free(Architecture *architecture);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Architecture, architecture_free)

/* A new reference to a description, by llama.cpp's name. If there is none, `known` lists the names
 * that have one. */
json_t *architecture_describe(const char *name, GString *known);

static inline json_t *architecture_part(const Architecture *architecture, const char *part)
{
    return json_object_get(architecture->description, part);
}

/* Set a key of the architecture's own: "block_count" is written as "llama.block_count". */
void architecture_set_count(const Architecture *architecture, GgufMetadata *metadata,
                            const char *key, uint32_t value);
void architecture_set_list(const Architecture *architecture, GgufMetadata *metadata,
                           const char *key, GgufValueType type, const void *values, size_t count);
void architecture_set_real(const Architecture *architecture, GgufMetadata *metadata,
                           const char *key, double value);
void architecture_set_text(const Architecture *architecture, GgufMetadata *metadata,
                           const char *key, const char *value);
