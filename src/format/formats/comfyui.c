/* Placeholder. */
#include "format/formats/format.h"

const Format format_comfyui = {.name = "comfyui",
                               .types = TYPE_BIT(TYPE_INT8) | TYPE_BIT(TYPE_INT8_CONVROT) |
                                        TYPE_BIT(TYPE_W4A4) | TYPE_BIT(TYPE_W4A8) |
                                        TYPE_BIT(TYPE_W6A8),
                               .default_type = TYPE_INT8,
                               .single_file = true};
