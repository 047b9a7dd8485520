/* Gathers the kernels into one table. */
#include "codec/grouped/kernels/group_kernels.h"

#include "codec/grouped/kernels/codes.h"
#include "codec/grouped/kernels/extremes.h"
#include "codec/grouped/kernels/search.h"

const GroupKernels PER_ISA(group_kernels) = {find_extremes, span_ranges, search_groups,
                                             encode_groups, decode_groups};
