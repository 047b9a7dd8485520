/* What a tensor's name says of it, in any model. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* With the layer NAME.weight, "_scale" appended is NAME.weight_scale, and "scales" in place of the
 * word is NAME.scales. A format that replaces it is given only layers whose names end in it. */
typedef enum { PART_APPENDS, PART_REPLACES_WEIGHT } PartNaming;

/* The name of one of a layer's parts, as a new string. */
char *part_name(const char *layer, const char *tail, PartNaming naming);

/* What follows the last dot, or else the whole name. */
const char *name_last_word(const char *name);

/* The length of the name up to the dot after its last number: "layers.3." of
 * "layers.3.mlp.up.weight". 0 for a name with no number for a component. */
size_t name_block_length(const char *name);

/* Whether a GGUF's tensor is a stack of experts. Latent attention's heads are stacked too. */
bool name_is_expert_stack(const char *name);

/* Whether --ram holds it: experts, and the table of per-layer or n-gram embeddings, which llama.cpp
 * never moves to a GPU. */
bool name_stays_in_system_memory(const char *name);

/* Whether it names something trained, and not a buffer such as a mask or a bound. A "bias" that is
 * not a vector is a mask, as in GPT-2's attention. A tensor with no name counts as trained. */
bool name_is_parameter(const char *name, unsigned rank);
