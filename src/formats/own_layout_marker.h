/* The JSON text by which a layer of quantplan's own layout describes itself. See
 * docs/reference/safetensors-layout.md. */
#pragma once

#include "formats/parts.h"

enum { SAFETENSORS_MARKER_BYTES = 192 };

/* Fills the text, padding it with spaces. */
void safetensors_marker_write(const QuantScheme *scheme, const Shape *shape,
                              char text[SAFETENSORS_MARKER_BYTES]);

/* Refuses a marker of another version, or one that describes no possible layer. */
bool safetensors_marker_read(const StoredPart *marker, QuantScheme *scheme, Shape *shape,
                             GError **error);
