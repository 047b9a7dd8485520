/* One encoder of a projector, for vision or for audio. Its description under data/projectors is
 * opened as an Architecture, so that the text model's steps set its keys and map its tensors.
 * docs/internals/data-files.md has the members that only a tower has. */
#pragma once

#include "export/gguf/architecture.h"

/* `text` is the text model's architecture, and `text_export` holds its vocabulary. The description
 * of the result has only the rules that a text model may have. */
Architecture *tower_open(const char *file, const Architecture *text, const Export *text_export,
                         GError **error);

/* Sets the keys that a text model's rules cannot give: constants, the blocks that the config lists,
 * and the settings of the image processor. */
bool tower_set_keys(Export *export, const Architecture *tower, GError **error);
