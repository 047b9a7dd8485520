#include "calib/checkpoint.h"

#include "base/checksum.h"
#include "base/path.h"

#include <unistd.h>

#define HEADER_TYPE "(taayv)"
#define SUFFIX ".bookmark"
#define DRAFT_SUFFIX ".draft"

/* The next checkpoint is due after so many times as long as the last one took to save. */
enum { WORK_TO_SAVE_RATIO = 40 };

bool calib_checkpoints_exist(const char *folder)
{
    return calib_checkpoints_saved_at(folder) != 0;
}

int64_t calib_checkpoints_saved_at(const char *folder)
{
    g_autoptr(GPtrArray) paths = path_list(folder);
    int64_t latest = 0;
    for (guint i = 0; i < paths->len; i++) {
        struct stat file;
        if (!g_str_has_suffix(paths->pdata[i], SUFFIX) || stat(paths->pdata[i], &file) != 0)
            continue;
        FileStamp stamp = path_stamp_written(&file);
        latest = MAX(latest, MAX(stamp.seconds * G_USEC_PER_SEC + stamp.nanoseconds / 1000, 1));
    }
    return latest;
}

bool calib_checkpoints_are_intact(const char *folder)
{
    g_autoptr(GPtrArray) paths = path_list(folder);
    for (guint i = 0; i < paths->len; i++) {
        const char *path = paths->pdata[i];
        if (g_str_has_suffix(path, DRAFT_SUFFIX) || g_str_has_suffix(path, CHECKSUM_LOG_SUFFIX))
            continue;
        bool is_checkpoint = g_str_has_suffix(path, SUFFIX);
        g_autoptr(Input) checkpoint = is_checkpoint ? checksum_open_intact(path) : NULL;
        if (is_checkpoint ? !checkpoint : !checksum_log_is_intact(path))
            return false;
    }
    return true;
}

char *calib_checkpoints_file(const Calibration *calibration, const char *name, bool *found)
{
    const char *folder = calibration->checkpoint_folder;
    char *path = folder ? g_build_filename(folder, name, NULL) : NULL;
    *found = path && g_file_test(path, G_FILE_TEST_EXISTS);
    /* A failure shows when the file is made. */
    if (folder)
        mkdir(folder, 0777);
    return path;
}

static char *path_of(const CalibCheckpoint *checkpoint)
{
    bool found;
    return calib_checkpoints_file(checkpoint->calibration,
                                  text_short("%s" SUFFIX, checkpoint->name).text, &found);
}

bool calib_checkpoint_exists(const CalibCheckpoint *checkpoint)
{
    g_autofree char *path = path_of(checkpoint);
    return path && g_file_test(path, G_FILE_TEST_EXISTS);
}

bool calib_checkpoint_refuse(const CalibCheckpoint *checkpoint, GError **error)
{
    path_remove_tree(checkpoint->calibration->checkpoint_folder);
    status_set(error, STATUS_STALE,
               "%s: the unfinished calibration is corrupt; run again, to start afresh",
               checkpoint->calibration->checkpoint_folder);
    return false;
}

/* A new list of the Activations that a checkpoint holds. */
static GPtrArray *list_slots(const CalibCheckpoint *checkpoint)
{
    GPtrArray *slots = g_ptr_array_new();
    for (size_t i = 0; i < MAX_CHECKPOINT_STATES; i++) {
        const HiddenState *state = checkpoint->states[i];
        for (size_t slot = 0; state && slot < state->network->slot_count; slot++)
            if (!state->network->slots[slot].constant)
                g_ptr_array_add(slots, state->slots[slot]);
    }
    return slots;
}

static uint64_t slots_bytes(const CalibCheckpoint *checkpoint)
{
    g_autoptr(GPtrArray) slots = list_slots(checkpoint);
    uint64_t bytes = 0;
    for (guint i = 0; i < slots->len; i++) {
        const Activations *slot = slots->pdata[i];
        bytes += slot->count * activations_sequence_bytes(slot);
    }
    return bytes;
}

/* Copies the hidden states into `output` if there is one, and else out of `input`. */
static bool copy_slots(const CalibCheckpoint *checkpoint, const Input *input, const Spill *output,
                       uint64_t offset, GError **error)
{
    g_autoptr(GPtrArray) slots = list_slots(checkpoint);
    for (guint k = 0; k < slots->len; k++) {
        Activations *slot = slots->pdata[k];
        size_t size = activations_sequence_bytes(slot);
        g_autofree float *values = g_malloc(size);
        for (size_t i = 0; i < slot->count; i++, offset += size) {
            bool copied = output ? activations_read(slot, i, 1, values, error) &&
                                       spill_write(output, offset, values, size, error)
                                 : input_read(input, offset, values, size, error) &&
                                       activations_write(slot, i, 1, values, error);
            if (!copied)
                return false;
        }
    }
    return true;
}

GVariant *calib_checkpoint_load(CalibCheckpoint *checkpoint, const char *type, GError **error)
{
    g_autofree char *path = path_of(checkpoint);
    g_autoptr(Input) input = input_open(path, error);
    if (!input)
        return NULL;
    uint64_t size, rest = sizeof size + slots_bytes(checkpoint) + sizeof(Digest);
    if (input->size < rest || !input_read(input, 0, &size, sizeof size, NULL) ||
        size != input->size - rest) {
        calib_checkpoint_refuse(checkpoint, error);
        return NULL;
    }
    void *data = g_malloc(size);
    g_autoptr(GBytes) bytes = g_bytes_new_take(data, size);
    if (!input_read(input, sizeof size, data, size, error) ||
        !copy_slots(checkpoint, input, NULL, sizeof size + size, error))
        return NULL;

    g_autoptr(GVariant) header =
        g_variant_ref_sink(g_variant_new_from_bytes(G_VARIANT_TYPE(HEADER_TYPE), bytes, FALSE));
    guint64 left;
    g_auto(GStrv) warnings = NULL; /* each identifier, then its text */
    g_autoptr(GVariant) state = NULL;
    g_variant_get(header, "(t^aayv)", &left, &warnings, &state);
    if (!g_variant_is_of_type(state, G_VARIANT_TYPE(type))) {
        calib_checkpoint_refuse(checkpoint, error);
        return NULL;
    }
    for (GStrv pair = warnings; checkpoint->warnings && pair[0] && pair[1]; pair += 2)
        warnings_add(checkpoint->warnings, pair[0], "%s", pair[1]);
    Progress *progress = checkpoint->calibration->runtime.progress;
    progress->total = progress->done + left;
    return g_steal_pointer(&state);
}

bool calib_checkpoint_is_due(const CalibCheckpoint *checkpoint)
{
    return checkpoint->calibration->checkpoint_folder && g_get_monotonic_time() >= checkpoint->due;
}

bool calib_checkpoint_save(CalibCheckpoint *checkpoint, GVariant *state, GError **error)
{
    gint64 started = g_get_monotonic_time();
    const Progress *progress = checkpoint->calibration->runtime.progress;
    uint64_t done = progress->done, total = progress->total;
    const GPtrArray *warnings = checkpoint->warnings;
    g_autoptr(GPtrArray) pairs = g_ptr_array_new();
    for (guint i = checkpoint->first_warning; warnings && i < warnings->len; i++) {
        g_ptr_array_add(pairs, warning_at(warnings, i)->id);
        g_ptr_array_add(pairs, warning_at(warnings, i)->text);
    }
    GVariant *texts = g_variant_new_bytestring_array((const char *const *)pairs->pdata, pairs->len);
    g_autoptr(GVariant) header =
        g_variant_ref_sink(g_variant_new("(t@aayv)", total - MIN(done, total), texts, state));
    g_autofree char *path = path_of(checkpoint);
    if (!path)
        return true;

    uint64_t size = g_variant_get_size(header);
    uint64_t contents = sizeof size + size + slots_bytes(checkpoint);
    g_autofree char *draft = g_strconcat(path, DRAFT_SUFFIX, NULL);
    Spill file = {-1, NULL, "calibration's checkpoint"};
    int failure = spill_open(&file, draft, contents + sizeof(Digest));
    if (failure)
        status_set(error, STATUS_FAILED, "%s: cannot create: %s", draft, g_strerror(failure));
    bool saved = !failure && spill_write(&file, 0, &size, sizeof size, error) &&
                 spill_write(&file, sizeof size, g_variant_get_data(header), size, error) &&
                 copy_slots(checkpoint, NULL, &file, sizeof size + size, error) &&
                 checksum_commit(&file, contents, path, true, error);
    spill_close(&file);
    if (!saved)
        unlink(draft);
    gint64 now = g_get_monotonic_time();
    checkpoint->due = now + WORK_TO_SAVE_RATIO * (now - started);
    return saved;
}

GVariant *calib_checkpoint_floats(const float *values, size_t count)
{
    return g_variant_new_fixed_array(G_VARIANT_TYPE_BYTE, values, count * sizeof *values, 1);
}

const void *calib_checkpoint_get_floats(GVariant *floats, size_t count)
{
    return g_variant_get_size(floats) == count * sizeof(float) ? g_variant_get_data(floats) : NULL;
}
