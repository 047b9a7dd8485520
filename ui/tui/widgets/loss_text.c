#include "tui/widgets/loss_text.h"

#include "tui/widgets/number_text.h"

/* A catalog for another format than GGUF has no network, so there only a measurement tells. */
static bool pools(const Workspace *workspace)
{
    if (workspace->sensitivity)
        return workspace->sensitivity->pooled;
    const KldMeasurement *latest = kld_task_latest(workspace->kld_task);
    if (latest)
        return latest->divergence.pooled;
    const Network *network = workspace->catalog ? workspace->catalog->network : NULL;
    return network && network->pooling != POOLING_NONE;
}

const char *loss_label(const Workspace *workspace)
{
    return pools(workspace) ? "1-cos" : "KLD";
}

const char *loss_name(const Workspace *workspace)
{
    return pools(workspace) ? "cosine distance" : "KL divergence";
}

ShortText loss_measured_text(const KldResult *result)
{
    if (result->pooled)
        return text_short("cosine %s", cosine_text(result->cosine).text);
    return text_short("KLD %s", kld_text(result->kld).text);
}

ShortText loss_error_text(const KldResult *result)
{
    return result->pooled ? cosine_text_like(result->cosine_error, result->cosine)
                          : kld_error_text(result);
}

ShortText loss_predicted_text(const Workspace *workspace, double loss)
{
    /* The prediction is of second order, and means nothing as a cosine once it is large. */
    if (pools(workspace) && loss >= 0 && loss < 1)
        return text_short("cosine ≈%s", cosine_text(1 - loss).text);
    return text_short("%s %s", loss_label(workspace), prediction_text(loss).text);
}
