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
} UnmatchedKeys;

void unmatched_note_match(UnmatchedKeys *unmatched, const TargetIndex *targets,
                          const LoraModule *module, LoraKeyKind kind);
void unmatched_note_miss(UnmatchedKeys *unmatched, const TargetIndex *targets,
                         const LoraModule *module, LoraKeyKind kind);

/* Fails, or adds a warning for the keys that are for other files. */
bool unmatched_judge(const UnmatchedKeys *unmatched, const TargetIndex *targets, const Model *model,
                     const LoraAdapter *adapter, GError **error);
