#include "base/shape.h"

#include <inttypes.h>
#include <string.h>

bool shape_is_sane(const Shape *shape)
{
    guint64 product = 1;
    for (unsigned i = 0; i < shape->rank; i++)
        if (!g_uint64_checked_mul(&product, product, MAX(shape->dims[i], 1)))
            return false;
    return product < UINT64_C(1) << 56;
}

uint64_t shape_elements(const Shape *shape)
{
    uint64_t product = 1;
    for (unsigned i = 0; i < shape->rank; i++)
        product *= shape->dims[i];
    return product;
}

uint64_t shape_columns(const Shape *shape)
{
    return shape->rank > 0 ? shape->dims[shape->rank - 1] : 1;
}

bool shape_equal(const Shape *a, const Shape *b)
{
    return a->rank == b->rank && memcmp(a->dims, b->dims, a->rank * sizeof a->dims[0]) == 0;
}

ShortText shape_text(const Shape *shape)
{
    if (shape->rank == 0)
        return text_short("scalar");
    ShortText out = text_short("%" PRIu64, shape->dims[0]);
    for (unsigned i = 1; i < shape->rank; i++)
        out = text_short("%sx%" PRIu64, out.text, shape->dims[i]);
    return out;
}
