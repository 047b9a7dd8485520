#include "quant/scaled/group_spec.h"

#include "quant/codec.h"
#include "quant/scaled/groups/group_kernels.h"

GroupSpec group_spec_of(const QuantScheme *scheme)
{
    ScaleStorage storage = scheme->scale_type == type_get(TYPE_F16)    ? STORED_F16
                           : scheme->scale_type == type_get(TYPE_BF16) ? STORED_BF16
                                                                       : STORED_F32;
    return (GroupSpec){.levels = scheme->levels, .bits = scheme->bits, .storage = storage};
}

const GroupKernels *group_kernels(void)
{
    Isa isa = codec_isa();
    return FOR_ISA(group_kernels, isa);
}
