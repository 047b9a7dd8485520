/* The parts of a cache's key (see base/cache.h) that stand for a model and for the encoders. */
#pragma once

#include "base/cache.h"
#include "encode/encoder.h"

/* The model's files, how strongly LoRAs were merged, and its description. */
void cache_key_add_model(GChecksum *key, const Model *model);
/* The user's own description of the model, with all that it inherits; nothing if there is none. */
void cache_key_add_description(GChecksum *key, const Model *model);

/* All that decides what a GGUF-side export computes. It reads a row of each tensor. */
bool cache_key_add_export(GChecksum *key, const Export *export, GError **error);

/* What each encoder makes of a fixed row of weights, so that a change to one is noticed. */
void cache_key_add_encoders(GChecksum *key, const FormatTarget *target);
