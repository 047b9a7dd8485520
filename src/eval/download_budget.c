#include "eval/download_budget.h"

enum {
    SHARE = 16,
    SPARE_FOR_TENSOR = 192 << 10,
    SPARE_FOR_MODEL = 4 << 20,
    MAX_FOR_TENSOR = 16 << 20,
    REQUESTS_FOR_TENSOR = 64
};

struct DownloadBudget {
    uint64_t bytes;
    InputTerms tensors[];
};

DownloadBudget *download_budget_new(const Export *export)
{
    DownloadBudget *budget = g_malloc(sizeof *budget + export->tensor_count * sizeof(InputTerms));
    budget->bytes = export->model->weight_bytes / SHARE + SPARE_FOR_MODEL;
    for (size_t i = 0; i < export->tensor_count; i++) {
        uint64_t bytes = view_stored_bytes(export->tensors[i].view) / SHARE + SPARE_FOR_TENSOR;
        budget->tensors[i] = (InputTerms){MIN(bytes, MAX_FOR_TENSOR), REQUESTS_FOR_TENSOR};
    }
    return budget;
}

InputTerms download_budget_left(const DownloadBudget *budget, size_t tensor)
{
    InputTerms left = budget->tensors[tensor];
    return (InputTerms){MIN(left.bytes, budget->bytes), left.requests};
}

void download_budget_spend(DownloadBudget *budget, size_t tensor, InputTerms given, InputTerms left)
{
    InputTerms *own = &budget->tensors[tensor];
    budget->bytes -= MIN(budget->bytes, given.bytes - left.bytes);
    own->bytes -= MIN(own->bytes, given.bytes - left.bytes);
    own->requests -= MIN(own->requests, given.requests - left.requests);
}
