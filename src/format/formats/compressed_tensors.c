/* Placeholder. */
#include "format/formats/format.h"

const Format format_compressed_tensors = {.name = "compressed-tensors",
                                          .types = TYPE_BIT(TYPE_INT2) | TYPE_BIT(TYPE_INT3) |
                                                   TYPE_BIT(TYPE_INT4) | TYPE_BIT(TYPE_INT6) |
                                                   TYPE_BIT(TYPE_INT8) | TYPE_BIT(TYPE_FP8),
                                          .default_type = TYPE_INT4,
                                          .needs_config = true,
                                          .fuses = true};
