/* A plan's quality loss, in the words that suit the model: a KL divergence or, for a model that
 * pools, a cosine. A whole plan shows the cosine itself. Its parts show the distance 1 - cos, since
 * those add up. */
#pragma once

#include "session/workspace.h"

/* "KLD" or "1-cos"; and "KL divergence" or "cosine distance". */
const char *loss_label(const Workspace *workspace);
const char *loss_name(const Workspace *workspace);

/* "KLD 0.0312" or "cosine 0.99688"; and its standard error alone. */
ShortText loss_measured_text(const KldResult *result);
ShortText loss_error_text(const KldResult *result);
/* "KLD ≈0.031" or "cosine ≈0.99688" */
ShortText loss_predicted_text(const Workspace *workspace, double loss);
