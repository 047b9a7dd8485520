/* What README.md says of a model: its licence, its origins, its languages and its tags. */
#pragma once

#include "base/json.h"
#include "export/export.h"

typedef struct {
    char *text; /* the whole card; "" if there is none */
    json_t *front_matter;
} ModelCard;

ModelCard *model_card_read(const Model *model, GPtrArray *warnings, GError **error);
void model_card_free(ModelCard *card);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ModelCard, model_card_free)

/* A front-matter key's strings, whether it has one or a list, as a new list. */
json_t *model_card_values(const ModelCard *card, const char *key);

/* Sets GGUF's general.* keys, and leaves out whatever is a path on someone's machine. */
void model_card_export(const ModelCard *card, GgufMetadata *metadata);
