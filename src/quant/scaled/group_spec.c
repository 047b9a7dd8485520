#include "quant/scaled/group_spec.h"

#include "quant/codec.h"
#include "quant/scaled/groups/group_kernels.h"

Scheme scheme_of(const Coding *coding)
{
    Storage storage = coding->scale_type == type_get(TYPE_F16)    ? STORED_F16
                      : coding->scale_type == type_get(TYPE_BF16) ? STORED_BF16
                                                                  : STORED_F32;
    return (Scheme){.levels = coding->levels, .bits = coding->bits, .storage = storage};
}

const GroupKernels *group_kernels(void)
{
    Isa isa = codec_isa();
    return FOR_ISA(group_kernels, isa);
}
