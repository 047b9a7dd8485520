/* Gathers the kernels into one table. */
#include "quant/scaled/groups/group_kernels.h"

#include "quant/scaled/groups/codes.h"
#include "quant/scaled/groups/extremes.h"
#include "quant/scaled/groups/search.h"

const GroupKernels PER_ISA(group_kernels) = {find_extremes, span_ranges, search_groups,
                                             encode_groups, decode_groups};
