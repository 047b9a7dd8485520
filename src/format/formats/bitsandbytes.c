/* Placeholder. */
#include "format/formats/format.h"

const Format format_bitsandbytes = {.name = "bitsandbytes",
                                    .types = TYPE_BIT(TYPE_NF4) | TYPE_BIT(TYPE_FP4) |
                                             TYPE_BIT(TYPE_INT8),
                                    .default_type = TYPE_NF4,
                                    .needs_config = true,
                                    .fuses = true,
                                    .one_width = true};
