#include "eval/download_budget.h"

enum {
    SHARE = 16,
    SPARE_FOR_TENSOR = 192 << 10,
    SPARE_FOR_MODEL = 4 << 20,
    MOST_FOR_TENSOR = 16 << 20,
    REQUESTS_FOR_TENSOR = 64
};

struct Ration {
    uint64_t bytes;
    InputTerms tensors[];
};

Ration *ration_new(const Export *export)
{
    Ration *ration = g_malloc(sizeof *ration + export->tensor_count * sizeof(InputTerms));
    ration->bytes = export->model->weight_bytes / SHARE + SPARE_FOR_MODEL;
    for (size_t i = 0; i < export->tensor_count; i++) {
        uint64_t bytes = view_stored_bytes(export->tensors[i].view) / SHARE + SPARE_FOR_TENSOR;
        ration->tensors[i] = (InputTerms){MIN(bytes, MOST_FOR_TENSOR), REQUESTS_FOR_TENSOR};
    }
    return ration;
}

InputTerms ration_left(const Ration *ration, size_t tensor)
{
    InputTerms left = ration->tensors[tensor];
    return (InputTerms){MIN(left.bytes, ration->bytes), left.requests};
}

void ration_spend(Ration *ration, size_t tensor, InputTerms given, InputTerms left)
{
    InputTerms *own = &ration->tensors[tensor];
    ration->bytes -= MIN(ration->bytes, given.bytes - left.bytes);
    own->bytes -= MIN(own->bytes, given.bytes - left.bytes);
    own->requests -= MIN(own->requests, given.requests - left.requests);
}
