#include "nn/activations.h"

#include "base/text.h"

#include <string.h>

size_t activations_resident(size_t count, size_t length, size_t width, const Runtime *runtime)
{
    return MIN(count, runtime->memory / MAX(length * width * sizeof(float), 1));
}

static bool open_file(Activations *activations, const char *kept_in, GError **error)
{
    const char *folder = kept_in ? kept_in : g_get_tmp_dir();
    uint64_t bytes =
        (activations->count - activations->resident) * activations_sequence_bytes(activations);
    int failure = spill_create(&activations->file, folder, "activations", bytes, kept_in != NULL);
    return !failure ||
           status_fail(error,
                       "%s: cannot hold %s of activations: %s; raise --memory, or set TMPDIR to "
                       "another folder",
                       folder, text_bytes(bytes).text, g_strerror(failure));
}

Activations *activations_new(size_t count, size_t length, size_t width, const Runtime *runtime,
                             GError **error)
{
    g_autoptr(Activations) activations = g_new(Activations, 1);
    size_t resident = activations_resident(count, length, width, runtime);
    *activations = (Activations){count, length, width, resident, .file = {-1, NULL, "activations"}};
    activations->memory = runtime_floats(resident * length * width, error);
    if (!activations->memory ||
        (resident < count && !open_file(activations, runtime->folder, error)))
        return NULL;
    return g_steal_pointer(&activations);
}

void activations_free(Activations *activations)
{
    if (!activations)
        return;
    spill_close(&activations->file);
    g_free(activations->memory);
    g_free(activations);
}

static bool move_sequence(const Activations *activations, size_t index, char *bytes, bool writing,
                          GError **error)
{
    size_t size = activations_sequence_bytes(activations);
    if (index < activations->resident) {
        char *held = (char *)activations->memory + index * size;
        if (writing)
            memcpy(held, bytes, size);
        else
            memcpy(bytes, held, size);
        return true;
    }
    uint64_t offset = (index - activations->resident) * size;
    return writing ? spill_write(&activations->file, offset, bytes, size, error)
                   : spill_read(&activations->file, offset, bytes, size, error);
}

static bool move(const Activations *activations, size_t first, size_t count, char *bytes,
                 bool writing, GError **error)
{
    for (size_t i = 0; i < count; i++)
        if (!move_sequence(activations, first + i,
                           bytes + i * activations_sequence_bytes(activations), writing, error))
            return false;
    return true;
}

bool activations_read(const Activations *activations, size_t first, size_t count, float *values,
                      GError **error)
{
    return move(activations, first, count, (char *)values, false, error);
}

bool activations_write(Activations *activations, size_t first, size_t count, const float *values,
                       GError **error)
{
    return move(activations, first, count, (char *)values, true, error);
}

bool activations_read_token(const Activations *activations, size_t token, size_t first,
                            size_t count, float *row, GError **error)
{
    size_t start = token * activations->width + first;
    size_t resident = activations->resident * activations->length * activations->width;
    if (start >= resident)
        return spill_read(&activations->file, (start - resident) * sizeof *row, row + first,
                          count * sizeof *row, error);
    memcpy(row + first, activations->memory + start, count * sizeof *row);
    return true;
}

bool activations_copy(const Activations *from, size_t first_from, Activations *to, size_t first_to,
                      size_t count, GError **error)
{
    g_autofree float *sequence = runtime_floats(from->length * from->width, error);
    for (size_t i = 0; sequence && i < count; i++)
        if (!activations_read(from, first_from + i, 1, sequence, error) ||
            !activations_write(to, first_to + i, 1, sequence, error))
            return false;
    return sequence != NULL;
}
