/* Placeholder. */
#include "format/formats/format.h"

const Format format_awq = {.name = "awq",
                           .types = TYPE_BIT(TYPE_INT4),
                           .default_type = TYPE_INT4,
                           .needs_config = true,
                           .fuses = true,
                           .one_width = true};
