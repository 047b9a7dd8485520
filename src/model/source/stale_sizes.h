/* Scripts that resize or prune a model often leave config.json as it was. */
#pragma once

#include "model/model.h"

/* Corrects, with a warning, each size of model->config that the tensors settle, as
 * data/stale_sizes.json says. What they leave open stays as it is. */
void stale_sizes_correct(Model *model);
