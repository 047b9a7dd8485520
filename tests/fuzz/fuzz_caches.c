/* Each kind of cache that is read back, but for importance matrices, which have their own target.
 * The first byte chooses the kind. An odd second byte puts a right digest after the rest, which no
 * fuzzer would find by itself. */
#include "fuzz.h"

#include "base/cache.h"
#include "calib/data/generated_text.h"
#include "calib/sensitivity/sensitivity.h"
#include "calib/store.h"
#include "eval/measurements.h"
#include "hub/cache.h"
#include "hub/hub_id.h"
#include "hub/listing.h"
#include "plan/catalog.h"

#include <math.h>

#define CACHED "refs/main"

static bool read_measurements(GBytes *contents)
{
    /* Opening them runs every encoder, so they serve from one input to the next. */
    static Catalog *catalog;
    static Measurements *measurements;
    if (!measurements) {
        g_autoptr(Plan) plan = plan_new();
        plan_put(plan, OPTION_MODEL, MODEL_DEMO, ORIGIN_FLAG);
        catalog = catalog_open(plan, NULL, NULL);
        FormatTarget target = catalog_target(catalog, plan);
        g_autoptr(Encoder) encoder = encoder_new(catalog->export, NULL, &target);
        measurements = measurements_open(encoder, "");
    }
    if (!measurements_restore(measurements, contents))
        return false;
    for (TypeSlot slot = 0; slot < TYPE_SLOT_COUNT; slot++)
        for (size_t i = 0; i < catalog->count; i++)
            g_assert(measurements->estimates[slot][i].nmse >= 0);
    return true;
}

static bool read_sensitivity(GBytes *contents)
{
    size_t count = g_bytes_get_size(contents) / sizeof(float) / TYPE_SLOT_COUNT;
    g_autoptr(Sensitivity) sensitivity = sensitivity_restore(contents, count);
    g_assert(!sensitivity || (isfinite(sensitivity->scale) && sensitivity->scale > 0));
    return sensitivity != NULL;
}

static bool read_text(GBytes *contents)
{
    enum { VOCABULARY = 264 };
    size_t count = MAX(g_bytes_get_size(contents) / sizeof(uint32_t), 1);
    g_autoptr(Sequences) sequences = sequences_new(1, count);
    if (!generated_text_restore(sequences, contents, VOCABULARY))
        return false;
    for (size_t i = 0; i < count; i++)
        g_assert(sequences->tokens[i] < VOCABULARY);
    return true;
}

static bool read_search(size_t size)
{
    g_autoptr(GError) error = NULL;
    g_autofree void *bytes = g_malloc(size);
    CalibStore *store = calib_store_new();
    calib_store_reserve(store, size);
    bool found = calib_store_load_cached(store, CACHED);
    if (found && !calib_store_read(store, 0, bytes, size, &error))
        g_error("%s", error->message);
    calib_store_free(store);
    return found;
}

static gboolean check_listed(void *path, void *file, void *unused G_GNUC_UNUSED)
{
    g_autofree char *place = g_canonicalize_filename(path, "/snapshot");
    g_autofree char *blob = g_canonicalize_filename(hub_file_etag(file), "/blobs");
    g_assert(g_str_has_prefix(place, "/snapshot/") && g_str_has_prefix(blob, "/blobs/"));
    return FALSE;
}

static bool read_listing(void)
{
    g_autoptr(GTree) listing = listing_load(CACHED);
    if (listing)
        g_tree_foreach(listing, check_listed, NULL);
    return listing != NULL;
}

static bool read_revision(void)
{
    g_autofree char *commit = hub_cache_read_ref(&(HubCache){.root = (char *)"."}, "main");
    g_assert(!commit || hub_is_hex(commit, HUB_COMMIT_DIGITS));
    return commit != NULL;
}

bool fuzz_caches(GBytes *input)
{
    enum { MEASUREMENTS, SENSITIVITY, TEXT, SEARCH, LISTING, REVISION, KIND_COUNT, LEAD = 2 };
    size_t size;
    const uint8_t *data = g_bytes_get_data(input, &size);
    if (size < LEAD)
        return false;
    size -= LEAD;
    mkdir("refs", 0700);
    if (data[1] % 2)
        cache_store(CACHED, data + LEAD, size, 1, NULL, NULL);
    else
        fuzz_write(CACHED, data + LEAD, size);

    g_autoptr(GBytes) contents = cache_load(CACHED, size);
    switch (data[0] % KIND_COUNT) {
    case MEASUREMENTS:
        return contents && read_measurements(contents);
    case SENSITIVITY:
        return contents && read_sensitivity(contents);
    case TEXT:
        return contents && read_text(contents);
    case SEARCH:
        return read_search(size);
    case LISTING:
        return read_listing();
    default:
        return read_revision();
    }
}
