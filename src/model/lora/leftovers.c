#include "model/lora/leftovers.h"

static void tally_add(KeyTally *tally, KeyTally more)
{
    if (tally->count == 0)
        *tally = more;
    else
        tally->count += more.count;
}

void unmatched_note_match(UnmatchedKeys *unmatched, const TargetIndex *targets,
                          const LoraModule *module, LoraKeyKind kind)
{
    bool may_be_absent;
    unmatched->has_match[targets_network(targets, module->name, &may_be_absent)] = true;
    unmatched->has_change |= kind != KEY_SAVED && kind != KEY_SAVED_BIAS;
}

void unmatched_note_miss(UnmatchedKeys *unmatched, const TargetIndex *targets,
                         const LoraModule *module, LoraKeyKind kind)
{
    KeyTally keys = {1, module->keys[kind]->name, module->name};
    if (kind == KEY_DOWN)
        keys.count = 2U + !!module->keys[KEY_ALPHA] + !!module->keys[KEY_MAGNITUDE];
    bool may_be_absent;
    unsigned network = targets_network(targets, module->name, &may_be_absent);
    tally_add(may_be_absent ? &unmatched->doubtful[network] : &unmatched->certain, keys);
}

bool unmatched_judge(const UnmatchedKeys *unmatched, const TargetIndex *targets, const Model *model,
                     const LoraAdapter *adapter, GError **error)
{
    KeyTally missed = unmatched->certain, elsewhere = {0};
    for (unsigned network = 0; network < NETWORK_COUNT; network++) {
        bool is_absent = unmatched->has_change && !unmatched->has_match[network];
        tally_add(is_absent ? &elsewhere : &missed, unmatched->doubtful[network]);
    }
    unsigned total = adapter->header->tensors->len;
    if (missed.count > 0) {
        const char *nearest = targets_nearest(targets, missed.module);
        const char *way_out =
            model->metadata ? "merge it into the safetensors of the model that it was trained on"
                            : "use the model that the LoRA was trained on";
        if (!unmatched->has_change)
            return status_fail(error,
                               "%s: matches no layer of %s: it has %s, and the nearest name is %s; "
                               "%s",
                               adapter->path, model->path, missed.key, nearest, way_out);
        return status_fail(error,
                           "%s: %zu of %u keys match%s no layer of %s, such as %s, for which the "
                           "nearest name is %s; %s",
                           adapter->path, missed.count, total, missed.count == 1 ? "es" : "",
                           model->path, missed.key, nearest, way_out);
    }
    if (elsewhere.count > 0)
        warnings_add(model->warnings, "lora-keys-left-out",
                     "%s: %zu of %u keys match no layer and are left out, such as %s, since they "
                     "are for a network that %s does not hold; merge the LoRA into that network's "
                     "own file too",
                     adapter->path, elsewhere.count, total, elsewhere.key, model->path);
    return true;
}
