/* What the files that export RoPE share. */
#pragma once

#include "export/gguf/architecture.h"

#define COMPRESSED_PARAMETERS "rope_parameters.compress"

typedef struct {
    Export *export;
    const Architecture *architecture;
    JsonSettings *config;
    const char *parameters; /* the key of the object that transformers 5 writes */
    const char *scaling;    /* the key of the object that describes the scaling */
    uint32_t dimensions;    /* those of a head that rotate */
    double base;
    bool compressed; /* the base and the scaling are those of blocks that compress their keys */
} RopeExport;

typedef struct {
    char text[128];
} ConfigKey;

static inline ConfigKey rope_key_in(const char *object, const char *name)
{
    ConfigKey key;
    g_snprintf(key.text, sizeof key.text, "%s%s%s", object, *object ? "." : "", name);
    return key;
}

static inline ConfigKey scaling_key(const RopeExport *rope, const char *name)
{
    return rope_key_in(rope->scaling, name);
}

static inline bool scaling_has(const RopeExport *rope, const char *name)
{
    return settings_get(rope->config, scaling_key(rope, name).text);
}

static inline void rope_set_real(const RopeExport *rope, const char *name, double value)
{
    gguf_set_f32(rope->export->metadata, export_arch_key(rope->export, name), (float)value);
}

static inline void rope_set_count(const RopeExport *rope, const char *name, uint32_t value)
{
    gguf_set_u32(rope->export->metadata, export_arch_key(rope->export, name), value);
}

/* Exports the scaling that the config names, or refuses it if the description's "rope" lacks it. */
void rope_apply_scaling(const RopeExport *rope, const json_t *description);

/* Ministral 3 sharpens its queries each time that the original context has passed. `name` is the
 * scaling's key for by how much. */
void rope_set_temperature(const RopeExport *rope, const char *name);
