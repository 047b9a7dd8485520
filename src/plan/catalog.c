#include "plan/catalog.h"

#include "container/local_paths.h"
#include "export/gguf/nearest_family.h"
#include "export/gguf/tensor_table.h"
#include "model/fetch.h"
#include "model/lora/lora.h"
#include "model/side_scales.h"
#include "plan/layout/name_collisions.h"
#include "plan/options/gguf_overrides.h"
#include "plan/options/pattern.h"
#include "plan/resolved_target.h"

#include <string.h>

/* Keeps a suggestion quick on the largest models, whose names repeat anyway. */
enum { NAMES_TRIED_FOR_NEAREST = 2000 };

typedef struct {
    Matches matches;
    const char *nearest;
} NameQuery;

static void query_free(void *pointer)
{
    NameQuery *query = pointer;
    g_free(query->matches.tensors);
    g_free(query);
}

static void add_name(GString *names, const char *name)
{
    g_string_append_len(names, name, (gssize)strlen(name) + 1);
}

static void index_names(Catalog *catalog)
{
    catalog->answers = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, query_free);
    catalog->names = g_string_new(NULL);
    catalog->name_ends = g_new(size_t, catalog->count);
    for (size_t i = 0; i < catalog->count; i++) {
        const ExportTensor *tensor = &catalog->tensors[i];
        add_name(catalog->names, tensor->source_name);
        /* After pruning, a GGUF name could mean two tensors; it stays the source's. */
        bool is_ambiguous = g_str_has_prefix(tensor->source_name, GGUF_BLOCK);
        if (!is_ambiguous && !g_str_equal(tensor->name, tensor->source_name))
            add_name(catalog->names, tensor->name);
        if (tensor->tied) {
            add_name(catalog->names, "lm_head.weight");
            add_name(catalog->names, "output.weight");
        }
        catalog->name_ends[i] = catalog->names->len;
    }
}

static const char *names_of(const Catalog *catalog, size_t tensor)
{
    return catalog->names->str + (tensor > 0 ? catalog->name_ends[tensor - 1] : 0);
}

static bool tensor_matches(const Catalog *catalog, size_t tensor, const Pattern *pattern)
{
    for (const char *name = names_of(catalog, tensor); name < names_of(catalog, tensor + 1);
         name += strlen(name) + 1)
        if (pattern_matches(pattern, name))
            return true;
    return false;
}

/* The tensors that have the needle in a name and, unless it is NULL, match the pattern. */
static Matches search(const Catalog *catalog, const char *needle, const Pattern *pattern)
{
    uint32_t *found = g_new(uint32_t, catalog->count);
    size_t count = 0, length = strlen(needle);
    const char *end = names_of(catalog, catalog->count);
    for (uint32_t i = 0; i < catalog->count; i++) {
        const char *start = names_of(catalog, i),
                   *hit = memmem(start, (size_t)(end - start), needle, length);
        if (!hit)
            break;
        while (names_of(catalog, i + 1) <= hit)
            i++;
        if (!pattern || tensor_matches(catalog, i, pattern))
            found[count++] = i;
    }
    return (Matches){g_renew(uint32_t, found, count), count};
}

static NameQuery *query_for(const Catalog *catalog, const char *text, bool is_pattern)
{
    g_autofree char *key = g_strconcat(is_pattern ? "match " : "contain ", text, NULL);
    NameQuery *query = g_hash_table_lookup(catalog->answers, key);
    if (query)
        return query;

    g_autoptr(Pattern) pattern = is_pattern ? pattern_new(text, NULL) : NULL;
    g_assert(pattern || !is_pattern);
    query = g_new0(NameQuery, 1);
    query->matches = search(catalog, pattern ? pattern_needle(pattern) : text, pattern);
    g_hash_table_insert(catalog->answers, g_steal_pointer(&key), query);
    return query;
}

const Matches *catalog_match(const Catalog *catalog, const char *pattern)
{
    return &query_for(catalog, pattern, true)->matches;
}

const Matches *catalog_containing(const Catalog *catalog, const char *text)
{
    return &query_for(catalog, text, false)->matches;
}

/* The fewest edits from the pattern to a run of as many parts of the name. */
static size_t distance_to_parts(const char *pattern, size_t dots, const char *name)
{
    size_t least = text_distance(pattern, name);
    for (const char *start = name; *start; start += *start == '.') {
        const char *end = start + strcspn(start, ".");
        for (size_t i = 0; i < dots && *end; i++)
            end += 1 + strcspn(end + 1, ".");
        g_autofree char *run = g_strndup(start, (size_t)(end - start));
        size_t distance = text_distance(pattern, run);
        /* Half of a part, such as "down", means that part more surely than a short look-alike. */
        if (strstr(run, pattern))
            distance = 1;
        least = MIN(least, distance);
        start += strcspn(start, ".");
    }
    return least;
}

const char *catalog_nearest(const Catalog *catalog, const char *pattern)
{
    NameQuery *query = query_for(catalog, pattern, false);
    if (query->nearest)
        return query->nearest;
    g_autofree char *typed = g_strndup(pattern + (g_str_has_prefix(pattern, "re:") ? 3 : 0), 128);
    size_t dots = 0, least = SIZE_MAX;
    for (const char *at = typed; *at; at++)
        dots += *at == '.';

    for (size_t i = 0; i < catalog->count; i++) {
        if (i >= NAMES_TRIED_FOR_NEAREST / 2 && catalog->count - i > NAMES_TRIED_FOR_NEAREST / 2)
            continue;
        for (const char *name = names_of(catalog, i); name < names_of(catalog, i + 1);
             name += strlen(name) + 1) {
            size_t distance = distance_to_parts(typed, dots, name);
            if (distance < least) {
                least = distance;
                query->nearest = name;
            }
        }
    }
    return query->nearest;
}

#define DEFAULT_PERCENTILE 99.99

static void append_values(GString *text, const Plan *plan, OptionId option)
{
    for (size_t i = 0; i < plan_count(plan, option); i++)
        g_string_append_printf(text, "%d=%s\n", option, plan_value(plan, option, i)->text);
}

static char *source_of(const Plan *plan)
{
    GString *text = g_string_new(NULL);
    append_values(text, plan, OPTION_MODEL);
    append_values(text, plan, OPTION_LORA);
    return g_string_free(text, FALSE);
}

static char *overrides_key_of(const Plan *plan)
{
    GString *text = g_string_new(NULL);
    append_values(text, plan, OPTION_PRUNE_LAYERS);
    append_values(text, plan, OPTION_MULTI_TOKEN_HEAD);
    append_values(text, plan, OPTION_OVERRIDE_KV);
    g_string_append(text, plan->is_drop_in ? "drop-in" : "");
    return g_string_free(text, FALSE);
}

static const char *family_of(const Plan *plan, const Format *format)
{
    const char *family = plan_text(plan, OPTION_FAMILY);
    return family && (format->has_families || format->container->describes_model) ? family : "auto";
}

static void clear_request(void *pointer)
{
    LoraRequest *request = pointer;
    g_free(request->name);
    g_free(request->path);
}

static bool merge_loras(Model *model, const Plan *plan, GError **error)
{
    size_t count = plan_count(plan, OPTION_LORA);
    g_autoptr(GArray) array = g_array_new(FALSE, TRUE, sizeof(LoraRequest));
    g_array_set_clear_func(array, clear_request);
    g_array_set_size(array, (guint)count);
    LoraRequest *requests = (void *)array->data;
    for (size_t i = 0; i < count; i++) {
        LoraRequest *request = &requests[i];
        const char *value = plan_value(plan, OPTION_LORA, i)->text;
        char *name = request->name = lora_path(value, &request->strength);
        request->strength_stated = !g_str_equal(name, value);
        if (g_regex_match_simple(":-?\\d+(,\\d+|%)$", name, G_REGEX_RAW, 0) &&
            !g_file_test(name, G_FILE_TEST_EXISTS)) {
            status_fail(error, "%s: write the strength as a number with a point, as in :0.8", name);
            return plan_cite(plan, OPTION_LORA, error);
        }
        request->path = hub_fetch_adapter(name, model->warnings, error);
        if (!request->path)
            return plan_cite(plan, OPTION_LORA, error);
    }
    if (!lora_merge_in_folder(model, requests, count, error))
        return plan_cite(plan, OPTION_MODEL, error);
    for (size_t i = 0; i < count; i++)
        if (!lora_merge(model, &requests[i], error) || !export_gguf_follow_lora(model, error))
            return plan_cite(plan, OPTION_LORA, error);
    return true;
}

static void clear_model_box(void *box)
{
    model_free(*(Model **)box);
}

static bool open_model(Catalog *catalog, const Plan *plan, const Catalog *earlier, GError **error)
{
    catalog->source = source_of(plan);
    if (earlier && g_str_equal(earlier->source, catalog->source)) {
        catalog->model_box = g_rc_box_acquire(earlier->model_box);
        catalog->model = earlier->model;
        return true;
    }
    catalog->model_box = g_rc_box_new(Model *);
    catalog->model = model_open(plan_text(plan, OPTION_MODEL), error);
    *catalog->model_box = catalog->model;
    if (!catalog->model)
        return plan_cite(plan, OPTION_MODEL, error);
    lora_warn_if_source(catalog->model);
    return merge_loras(catalog->model, plan, error);
}

static guint hash_kind(const void *pointer)
{
    const View *view = ((const ExportTensor *)pointer)->view;
    return (guint)(view->rows * 31 + view->columns);
}

static gboolean same_kind(const void *left, const void *right)
{
    const ExportTensor *a = left, *b = right;
    return shape_equal(&a->view->shape, &b->view->shape) && !a->matrix == !b->matrix &&
           a->keeps_shape == b->keeps_shape && a->view->type == b->view->type &&
           a->view->stored_type == b->view->stored_type &&
           view_can_copy(a->view) == view_can_copy(b->view) && a->takes_scale == b->takes_scale &&
           a->tied == b->tied && a->full_precision == b->full_precision &&
           (a->input_scale > 0) == (b->input_scale > 0);
}

static void sort_into_kinds(Catalog *catalog)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(hash_kind, same_kind);
    catalog->kinds = g_new(uint32_t, catalog->count);
    for (size_t i = 0; i < catalog->count; i++) {
        const ExportTensor *tensor = &catalog->tensors[i];
        bool unique = storage_can_copy(catalog->export->format, tensor->view->layer) ||
                      side_scales_of(tensor->view);
        const ExportTensor *like = unique ? NULL : g_hash_table_lookup(seen, tensor);
        catalog->kinds[i] =
            like ? catalog->kinds[like - catalog->tensors] : (uint32_t)catalog->kind_count++;
        if (!like && !unique)
            g_hash_table_add(seen, (void *)tensor);
    }
}

static uint64_t greatest_divisor(uint64_t a, uint64_t b)
{
    while (b != 0) {
        uint64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

/* The float type that holds most of the weights, which a quantized model still has some in. */
static const Type *default_float(const Model *model)
{
    uint64_t weights[TYPE_ENCODED_COUNT] = {0};
    TypeId commonest = TYPE_BF16;
    for (size_t i = 0; i < model->tensor_count; i++) {
        const View *view = model->tensors[i].view;
        if (view->stored_type->kind != TYPE_KIND_FLOAT || !type_can_encode(view->stored_type))
            continue;
        TypeId id = type_index(view->stored_type);
        weights[id] += shape_elements(&view->shape);
        if (weights[id] > weights[commonest])
            commonest = id;
    }
    return type_get(commonest);
}

static void measure_tensors(Catalog *catalog)
{
    const Container *container = catalog->export->format->container;
    catalog->name_bytes = g_new(uint32_t, catalog->count);
    for (size_t i = 0; i < catalog->count; i++) {
        const ExportTensor *tensor = &catalog->tensors[i];
        catalog->name_bytes[i] = (uint32_t)container->name_bytes(tensor->name);
        if (!tensor->fixed_type && !tensor->spared_reason)
            catalog->common_columns =
                greatest_divisor(catalog->facts[i].columns, catalog->common_columns);
    }
}

static void index_export(Catalog *catalog)
{
    catalog->tensors = catalog->export->tensors;
    catalog->count = catalog->export->tensor_count;
    catalog->facts = preset_facts(catalog->export);
    catalog->float_type = default_float(catalog->model);
    index_names(catalog);
    sort_into_kinds(catalog);
    measure_tensors(catalog);
    catalog->collision_suspects = name_collisions_find(catalog->export);
}

static void open_projector(Catalog *text)
{
    text->projector = projector_find(text->export);
    if (!text->projector.export)
        return;
    text->projector_catalog = g_new(Catalog, 1);
    *text->projector_catalog = (Catalog){.model = text->model,
                                         .model_box = g_rc_box_acquire(text->model_box),
                                         .export = text->projector.export,
                                         .source = g_strdup(text->source)};
    index_export(text->projector_catalog);
}

static bool take_format(Catalog *catalog, const Plan *plan, GError **error)
{
    const Model *model = catalog->model;
    const Format *format = resolve_target(plan, model, NULL).format;
    catalog->family = g_strdup(family_of(plan, format));
    catalog->export = export_for_format(model, format, catalog->family, error);
    if (!catalog->export)
        return plan_cite(plan, OPTION_MODEL, error);
    local_paths_strip_json(catalog->export->notes);
    if (catalog->export->metadata)
        local_paths_strip_gguf(catalog->export->metadata);
    open_projector(catalog);
    catalog->overrides_key = overrides_key_of(plan);
    if (format->container->describes_model && !overrides_edit_export(catalog->export, plan, error))
        return plan_cite(plan, OPTION_PRUNE_LAYERS, error);
    index_export(catalog);
    if (format->container->describes_model)
        catalog->network = calibration_network(catalog->export, &catalog->why_no_calibration);
    return true;
}

Catalog *catalog_open(const Plan *plan, const Catalog *earlier, GError **error)
{
    g_autoptr(Catalog) catalog = g_new0(Catalog, 1);
    return open_model(catalog, plan, earlier, error) && take_format(catalog, plan, error)
               ? g_steal_pointer(&catalog)
               : NULL;
}

Catalog *catalog_open_suited(Plan *plan, GError **error)
{
    g_autoptr(Catalog) catalog = g_new0(Catalog, 1);
    if (!open_model(catalog, plan, NULL, error))
        return NULL;
    bool lacks_gguf = suit_plan_to_model(plan, catalog->model);
    if (!take_format(catalog, plan, error))
        return NULL;
    if (lacks_gguf) {
        g_autofree char *reason = nearest_family_message(catalog->model, true);
        g_autoptr(GPtrArray) later = g_steal_pointer(&catalog->export->warnings);
        catalog->export->warnings = warnings_new();
        warnings_add(catalog->export->warnings, "no-gguf", "%s", reason);
        warnings_copy(catalog->export->warnings, later);
    }
    return g_steal_pointer(&catalog);
}

bool catalog_serves(const Catalog *catalog, const Plan *plan)
{
    g_autofree char *source = source_of(plan), *overrides_key = overrides_key_of(plan);
    const Format *format = catalog->export->format;
    return g_str_equal(source, catalog->source) &&
           g_str_equal(overrides_key, catalog->overrides_key) &&
           resolve_target(plan, catalog->model, NULL).format == format &&
           g_str_equal(family_of(plan, format), catalog->family);
}

void catalog_free(Catalog *catalog)
{
    if (!catalog)
        return;
    if (catalog->names) {
        g_hash_table_unref(catalog->answers);
        g_string_free(catalog->names, TRUE);
    }
    g_free(catalog->name_ends);
    g_free(catalog->name_bytes);
    g_clear_pointer(&catalog->collision_suspects, g_array_unref);
    g_free(catalog->kinds);
    g_free(catalog->facts);
    g_free(catalog->source);
    g_free(catalog->family);
    g_free(catalog->overrides_key);
    network_free(catalog->network);
    g_clear_error(&catalog->why_no_calibration);
    g_clear_error(&catalog->projector.problem);
    catalog_free(catalog->projector_catalog);
    export_free(catalog->export);
    g_rc_box_release_full(catalog->model_box, clear_model_box);
    g_free(catalog);
}

const Export *catalog_runnable_export(const Catalog *catalog, Export **converted, GError **error)
{
    if (catalog->export->format->container->describes_model)
        return catalog->export;
    *converted = calibration_export(catalog->model, error);
    return *converted;
}

static double number_of(const Plan *plan, OptionId option, double unstated)
{
    const char *text = plan_text(plan, option);
    return text ? g_ascii_strtod(text, NULL) : unstated;
}

FormatTarget catalog_target(const Catalog *catalog, const Plan *plan)
{
    const Format *format = catalog->export->format;
    const char *dtype = plan_text(plan, OPTION_DTYPE);
    const Type *float_type = dtype ? type_named(dtype) : catalog->float_type;
    int granularity = plan_choice(plan, OPTION_GRANULARITY),
        range = plan_choice(plan, OPTION_RANGE);
    if (range < 0)
        range = plan_text(plan, OPTION_PERCENTILE) ? RANGE_PERCENTILE : RANGE_MSE;
    SchemeRequest request = {
        .scheme = (SchemeOption)(SCHEME_SYMMETRIC + plan_choice(plan, OPTION_SCHEME)),
        .granularity_stated = granularity >= 0,
        .granularity = (Granularity)MAX(granularity, 0),
        .group = (uint32_t)number_of(plan, OPTION_GROUP_SIZE, 0),
        .double_quant_stated = plan_text(plan, OPTION_DOUBLE_QUANT) != NULL,
        .double_quant = plan_says(plan, OPTION_DOUBLE_QUANT, "true"),
        .range = (RangeMethod)range,
        .percentile = number_of(plan, OPTION_PERCENTILE, DEFAULT_PERCENTILE),
        .activations =
            (ActivationsOption)(ACTIVATIONS_DYNAMIC + plan_choice(plan, OPTION_ACTIVATIONS)),
        .packed_by_rows = plan_says(plan, OPTION_AWQ_VERSION, "gemv"),
        .float_type = format->float_type ? format->float_type(float_type) : float_type,
        .common_columns = MAX(catalog->common_columns, 1),
        .one_group = catalog->export->one_group,
    };
    return format_target_of(format, request, catalog->model->layers);
}

char *catalog_recipe(const Catalog *catalog, const Plan *plan)
{
    const Format *format = catalog->export->format;
    GString *text = g_string_new(format->name);
    append_values(text, plan, OPTION_LORA);
    if (format->takes_importance)
        g_string_append(text, plan_imatrix(plan) ? plan_imatrix(plan) : "");
    for (OptionId option = OPTION_PRUNE_LAYERS; option <= OPTION_IMATRIX_SKIP; option++)
        append_values(text, plan, option);
    for (OptionId option = OPTION_SCHEME; option <= OPTION_DTYPE && !format->block_types; option++)
        append_values(text, plan, option);
    return g_string_free(text, FALSE);
}
