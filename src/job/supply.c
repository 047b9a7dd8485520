#include "job/supply.h"

#include "model/fetch.h"
#include "model/tied_head.h"

bool supply_weights(const Job *job, const Layout *layout, HubStream **stream, GError **error)
{
    const Model *model = layout->catalog->model;
    if (!layout_streams(layout))
        return model_fetch(model, job->progress, error) &&
               tied_head_verify(model, job->threads, job->progress, error);
    uint64_t memory = STREAM_DEFAULT_MEMORY;
    if (plan_text(layout->plan, OPTION_MEMORY))
        text_parse_bytes(plan_text(layout->plan, OPTION_MEMORY), &memory);
    if (!model_fetch_companions(model, job->progress, error) ||
        !tied_head_verify(model, job->threads, job->progress, error))
        return false;
    *stream =
        hub_stream_open(model->hub, model->inputs, memory, job->progress, job->warnings, error);
    return *stream != NULL;
}
