/* Placeholder. */
#include "format/formats/format.h"

const Format format_mlx = {
    .name = "mlx",
    .types = TYPE_BIT(TYPE_INT2) | TYPE_BIT(TYPE_INT3) | TYPE_BIT(TYPE_INT4) | TYPE_BIT(TYPE_INT6) |
             TYPE_BIT(TYPE_INT8) | TYPE_BIT(TYPE_AFFINE4) | TYPE_BIT(TYPE_AFFINE8),
    .default_type = TYPE_AFFINE4,
    .needs_config = true};
