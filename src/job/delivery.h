/* A layout's files while they are being written: all but the weights is in place from the start,
 * and nothing has its final name until the end. */
#pragma once

#include "plan/layout.h"

typedef struct Delivery Delivery;

/* The path has passed job_check_output. */
Delivery *delivery_open(const Layout *layout, const char *path, bool replace, GError **error);
/* Writes the rest of a folder, once the model's own files are on this machine. */
bool delivery_add_companions(const Delivery *delivery, GError **error);
/* Writes within one of a tensor's parts. Safe on any thread. */
bool delivery_write(const Delivery *delivery, size_t tensor, size_t part, uint64_t offset,
                    const void *bytes, size_t size, GError **error);
bool delivery_commit(Delivery *delivery, GError **error);
void delivery_free(Delivery *delivery);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Delivery, delivery_free)
