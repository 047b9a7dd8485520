/* An adapter that was trained as a classifier on a language model, and so has a head that the model
 * lacks, or has for another number of labels. */
#pragma once

#include "model/lora/changes.h"

/* Gives the model that head in place of its own, and config.json the class and labels to match.
 * The head is the adapter's at any strength; at 0 its modules are dropped instead. `changed` says
 * that the table of tensors is new, so that `targets` is of no more use. */
bool classifier_head_take(const LoraMerger *merger, const TargetIndex *targets, bool *changed,
                          GError **error);
