/* Keeps count of an adapter's keys, and judges those that match no layer. They fail the merge,
 * unless they are for a network that the source does not hold at all, and that is kept in a file of
 * its own: a text encoder beside a denoiser, or a vision tower beside a GGUF file. */
#pragma once

#include "model/lora/targets.h"

typedef struct {
    size_t count;
    const char *key, *module; /* the first */
} KeyTally;

typedef struct {
    bool has_match[NETWORK_COUNT];
    bool has_change; /* some key matched that is more than a saved tensor */
    KeyTally certain;
    KeyTally doubtful[NETWORK_COUNT]; /* of networks that the model may not hold */
} Leftovers;

void leftovers_note_match(Leftovers *leftovers, const Targets *targets, const LoraModule *module,
                          KeyKind kind);
void leftovers_note_miss(Leftovers *leftovers, const Targets *targets, const LoraModule *module,
                         KeyKind kind);

/* Fails, or adds a warning for the keys that are for other files. */
bool leftovers_judge(const Leftovers *leftovers, const Targets *targets, const Model *model,
                     const Adapter *adapter, GError **error);
