#include "nn/activations.h"

#include "base/text.h"

#include <string.h>

size_t activations_resident(size_t count, size_t length, size_t width, const Runtime *runtime)
{
    return MIN(count, runtime->memory / MAX(length * width * sizeof(float), 1));
}

static bool open_file(Activations *streams, const char *kept_in, GError **error)
{
    const char *folder = kept_in ? kept_in : g_get_tmp_dir();
    uint64_t bytes = (streams->count - streams->resident) * activations_sequence_bytes(streams);
    int failure = spill_create(&streams->file, folder, "streams", bytes, kept_in != NULL);
    return !failure ||
           status_fail(error,
                       "%s: cannot hold %s of activations: %s; raise --memory, or set TMPDIR to "
                       "another folder",
                       folder, text_bytes(bytes).text, g_strerror(failure));
}

Activations *activations_new(size_t count, size_t length, size_t width, const Runtime *runtime,
                             GError **error)
{
    g_autoptr(Activations) streams = g_new(Activations, 1);
    size_t resident = activations_resident(count, length, width, runtime);
    *streams = (Activations){count, length, width, resident, .file = {-1, NULL, "activations"}};
    if (!(streams->memory = runtime_floats(resident * length * width, error)) ||
        (resident < count && !open_file(streams, runtime->folder, error)))
        return NULL;
    return g_steal_pointer(&streams);
}

void activations_free(Activations *streams)
{
    if (!streams)
        return;
    activations_free(streams->keys);
    activations_free(streams->inputs);
    spill_close(&streams->file);
    g_free(streams->memory);
    g_free(streams);
}

static bool move_sequence(const Activations *streams, size_t index, char *bytes, bool writing,
                          GError **error)
{
    size_t size = activations_sequence_bytes(streams);
    if (index < streams->resident) {
        char *held = (char *)streams->memory + index * size;
        memcpy(writing ? held : bytes, writing ? bytes : held, size);
        return true;
    }
    uint64_t offset = (index - streams->resident) * size;
    return writing ? spill_write(&streams->file, offset, bytes, size, error)
                   : spill_read(&streams->file, offset, bytes, size, error);
}

static bool move(const Activations *streams, size_t first, size_t count, char *bytes, bool writing,
                 GError **error)
{
    for (size_t i = 0; i < count; i++)
        if (!move_sequence(streams, first + i, bytes + i * activations_sequence_bytes(streams),
                           writing, error))
            return false;
    return true;
}

bool activations_read(const Activations *streams, size_t first, size_t count, float *values,
                      GError **error)
{
    return move(streams, first, count, (char *)values, false, error);
}

bool activations_write(Activations *streams, size_t first, size_t count, const float *values,
                       GError **error)
{
    return move(streams, first, count, (char *)values, true, error);
}

bool activations_read_token(const Activations *streams, size_t token, float *row, GError **error)
{
    size_t size = streams->width * sizeof *row, held = streams->resident * streams->length;
    if (token >= held)
        return spill_read(&streams->file, (token - held) * size, row, size, error);
    memcpy(row, streams->memory + token * streams->width, size);
    return true;
}

bool activations_copy(const Activations *from, Activations *to, size_t first, float *room,
                      GError **error)
{
    for (size_t i = 0; i < from->count; i++)
        if (!activations_read(from, i, 1, room, error) ||
            !activations_write(to, first + i, 1, room, error))
            return false;
    return true;
}
