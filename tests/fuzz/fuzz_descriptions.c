/* A user's description of an architecture: it is refused, or a model that fits its rules converts
 * to the planned size, and runs if it supports calibration.
 *
 * The input is the description, whose defaults are the model's whole config. After BEFORE_EDITS
 * come edits, since changed bytes seldom leave a description that the schema accepts. */
#include "fuzz.h"

#include "base/path.h"
#include "export/gguf/architecture.h"
#include "export/gguf/tensors/rearrange.h"
#include "export/gguf/tensors/source_tensors.h"
#include "job/job.h"
#include "model/user_description.h"
#include "model/views/transforms.h"
#include "nn/forward.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define BEFORE_EDITS "\n--next--\n"
#define MODEL_TYPE "fuzzed"

enum { LARGEST_MODEL = 1 << 20, MOST_BLOCKS = 8, MOST_EXPERTS = 8, TOKENS = 6 };

/* An edit sets a member of one of the description's objects to what some built-in description has
 * in such a place, or to a small number, or removes it. */
typedef struct {
    uint8_t place, member, value, object;
} Edit;

enum { REMOVING_VALUES = 24, NUMBER_VALUES = 24 };

/* Lists the objects within a value by their place: the top-level member and the depth. */
// NOLINTNEXTLINE(misc-no-recursion): the depth of JSON has a limit
static void list_objects(json_t *places, json_t *value, const char *top, int depth)
{
    size_t index;
    const char *key;
    json_t *inner;
    json_array_foreach (value, index, inner)
        list_objects(places, inner, top, depth + 1);
    if (!json_is_object(value))
        return;
    ShortText place = text_short("%s %d", top, depth);
    if (!json_object_get(places, place.text))
        json_object_set_new(places, place.text, json_array());
    json_array_append(json_object_get(places, place.text), value);
    json_object_foreach (value, key, inner)
        list_objects(places, inner, depth == 0 ? key : top, depth + 1);
}

/* By place and member, the values that the built-in descriptions have. */
static json_t *donors(void)
{
    static json_t *values;
    if (values)
        return values;
    g_autoptr(json_t) places = json_object();
    g_auto(GStrv) files = description_bases();
    for (char **file = files; *file; file++) {
        g_autoptr(json_t) description = description_load(*file, false);
        list_objects(places, description, "", 0);
    }
    values = json_object();
    const char *place, *key;
    json_t *objects, *value;
    json_object_foreach (places, place, objects) {
        json_t *members = json_object();
        json_object_set_new(values, place, members);
        for (size_t i = 0; i < json_array_size(objects); i++)
            json_object_foreach (json_array_get(objects, i), key, value) {
                if (!json_object_get(members, key))
                    json_object_set_new(members, key, json_array());
                json_array_append(json_object_get(members, key), value);
            }
    }
    return values;
}

/* NULL for an object without members. */
static const char *nth_key(json_t *object, size_t number)
{
    void *member = json_object_iter(object);
    for (size_t i = 0; member && i < number % json_object_size(object); i++)
        member = json_object_iter_next(object, member);
    return member ? json_object_iter_key(member) : NULL;
}

static void apply_edit(json_t *description, Edit edit)
{
    g_autoptr(json_t) places = json_object();
    list_objects(places, description, "", 0);
    const char *place = nth_key(places, edit.place);
    const json_t *objects = json_object_get(places, place);
    json_t *object = json_array_get(objects, edit.object % json_array_size(objects));
    bool takes_donor = edit.value >= REMOVING_VALUES + NUMBER_VALUES;
    json_t *members = takes_donor ? json_object_get(donors(), place) : object;
    g_autofree char *key = g_strdup(nth_key(members, edit.member));
    if (!key)
        return;
    const json_t *values = json_object_get(members, key);
    int number = edit.value - REMOVING_VALUES;
    if (takes_donor)
        json_object_set_new(
            object, key,
            json_deep_copy(json_array_get(values, edit.value % json_array_size(values))));
    else if (number < 0 || json_is_object(values) || json_is_array(values))
        json_object_del(object, key);
    else
        json_object_set_new(object, key,
                            json_is_string(values) ? json_sprintf("%d", number)
                                                   : json_integer(number));
}

static void write_json(const char *path, const json_t *document)
{
    char *text = json_dumps(document, JSON_COMPACT);
    g_assert(path_store(path, text, strlen(text), NULL));
    free(text);
}

/* A model with the description, and a tensor that stands in for its weights; NULL if the
 * description is refused. */
static Model *read_description(void)
{
    g_autoptr(Model) model = model_new("model");
    model->architecture = g_strdup(MODEL_TYPE);
    model->folder = g_strdup("model");
    model_add_tensor(model, "placeholder", view_new_ones(1));
    model->config = json_pack("{ss}", "model_type", MODEL_TYPE);
    g_autoptr(GError) error = NULL;
    bool valid = fuzz_check(user_description_find(model, &error), &error);
    return valid ? g_steal_pointer(&model) : NULL;
}

/* A safetensors file of zeros. */
typedef struct {
    json_t *header;
    uint64_t bytes;
} ZeroWeights;

static void add_zeros(ZeroWeights *weights, const char *name, const Shape *shape, const char *type)
{
    if (json_object_get(weights->header, name) || !shape_is_sane(shape) ||
        weights->bytes > LARGEST_MODEL)
        return;
    json_t *dims = json_array();
    for (unsigned i = 0; i < shape->rank; i++)
        json_array_append_new(dims, json_integer((json_int_t)shape->dims[i]));
    json_int_t start = (json_int_t)weights->bytes;
    weights->bytes += 4 * shape_elements(shape);
    json_object_set_new(weights->header, name,
                        json_pack("{sssos[II]}", "dtype", type, "shape", dims, "data_offsets",
                                  start, (json_int_t)weights->bytes));
}

static void add_source(ZeroWeights *weights, const json_t *rule, const char *source, Shape shape,
                       uint32_t block)
{
    g_autofree char *name = name_in_block(source, block);
    char *mark = strstr(name, ".E.");
    if (mark && shape.rank == 3) {
        for (uint64_t expert = 0; expert < MIN(shape.dims[0], MOST_EXPERTS); expert++) {
            mark[1] = (char)('0' + expert);
            add_zeros(weights, name, &(Shape){2, {shape.dims[1], shape.dims[2]}}, "F32");
        }
        return;
    }
    if (g_str_has_suffix(name, ".gate") || g_str_has_suffix(name, ".up")) {
        *strrchr(name, '.') = '\0';
        shape.dims[1] *= 2;
    }
    if (shape.rank == 3 && json_is_true(json_object_get(rule, "fused_transposed")))
        shape = (Shape){3, {shape.dims[0], shape.dims[2], shape.dims[1]}};
    bool is_index = json_object_get(rule, "indices_below") || json_object_get(rule, "as_metadata");
    add_zeros(weights, name, &shape, is_index ? "I32" : "F32");
}

static void add_sources(ZeroWeights *weights, JsonSettings *config, const json_t *rule,
                        uint32_t block)
{
    const char *source = json_string_value(json_array_get(json_object_get(rule, "spellings"), 0));
    source = source ? source : member_text(rule, "source");
    if (!source || !settings_hold(config, member_text(rule, "when")))
        return;
    Shape shape = shape_of_formulas(config, json_object_get(rule, "shape"));
    add_source(weights, rule, source, shape, block);
    if (member_text(rule, "beside"))
        add_source(weights, rule, member_text(rule, "beside"), shape, block);
    if (member_text(rule, "times"))
        add_source(weights, rule, member_text(rule, "times"), (Shape){2, {1, shape.dims[0]}},
                   block);
}

/* Writes the tensors that the rules call for. False if those would be too large. */
static bool write_weights(const Model *model)
{
    g_autoptr(Export) export = export_new(model, &format_gguf);
    g_autoptr(GError) error = NULL;
    g_autoptr(Architecture) architecture = architecture_open(export, &error);
    if (!fuzz_check(architecture != NULL, &error))
        return false;
    g_autoptr(json_t) header = json_object();
    ZeroWeights weights = {.header = header};
    uint32_t blocks = architecture_block_count(architecture);
    for (uint32_t block = 0; block < MIN(blocks, MOST_BLOCKS); block++) {
        architecture_select_block(architecture, block);
        const char *target;
        json_t *rule;
        json_object_foreach (architecture_part(architecture, "tensors"), target, rule)
            add_sources(&weights, architecture->config, rule, block);
    }
    if (weights.bytes > LARGEST_MODEL)
        return false;

    char *text = json_dumps(header, JSON_COMPACT);
    uint64_t length = strlen(text);
    g_autoptr(GString) start = g_string_new_len((const char *)&length, sizeof length);
    g_string_append(start, text);
    free(text);
    fuzz_write("model/model.safetensors", start->str, start->len);
    return truncate("model/model.safetensors", (off_t)(start->len + weights.bytes)) == 0;
}

static void write_companions(const Model *model)
{
    static Model *demo;
    demo = demo ? demo : model_open(MODEL_DEMO, NULL);
    write_json("model/config.json", model->config);
    fuzz_write_bytes("model/tokenizer.json",
                     g_hash_table_lookup(demo->builtin_files, "tokenizer.json"));
}

static void run_network(const Network *network)
{
    g_autoptr(Sequences) sequences = sequences_new(1, TOKENS);
    for (uint32_t i = 0; i < TOKENS; i++)
        sequences->tokens[i] = i;
    Progress progress = {0};
    Runtime runtime = runtime_default(1, &progress);
    g_autoptr(GError) error = NULL;
    if (!fuzz_check(network_check_length(network, TOKENS, &error), &error))
        return;
    g_autoptr(Activations) hidden = forward_run(network, sequences, &runtime, &error);
    fuzz_check(hidden != NULL, &error);
}

/* Whether the model converted. */
static bool convert(void)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Plan) plan = plan_new();
    plan_put(plan, OPTION_MODEL, "./model", ORIGIN_FLAG);
    plan_put(plan, OPTION_TYPE, "Q8_0", ORIGIN_FLAG);
    plan_put(plan, OPTION_OUTPUT, "./result.gguf", ORIGIN_FLAG);
    g_autoptr(Catalog) catalog = catalog_open(plan, NULL, &error);
    g_autoptr(Layout) layout = catalog ? layout_new(catalog, plan, NULL, NULL, NULL, &error) : NULL;
    if (!fuzz_check(layout != NULL, &error) || layout->bytes > LARGEST_MODEL)
        return false;
    g_autoptr(GPtrArray) warnings = warnings_new();
    InferenceMemory memory = {.context = 256, .cache_type = type_get(TYPE_F16)};
    fuzz_check(inference_memory_find(catalog->export, &memory, warnings, &error), &error);
    if (catalog->network)
        run_network(catalog->network);

    g_auto(Job) job = {.threads = 1, .progress = &(Progress){0}, .warnings = warnings};
    job_add_output(&job, layout, "./result.gguf", false);
    if (!fuzz_check(job_run(&job, &error), &error))
        return false;
    g_autoptr(Model) result = model_open("./result.gguf", &error);
    if (!result)
        g_error("the result does not open: %s", error->message);
    g_assert(((const Input *)result->inputs->pdata[0])->size == layout->bytes);
    return true;
}

bool fuzz_description(GBytes *input)
{
    size_t size;
    const char *data = g_bytes_get_data(input, &size);
    const char *end = size ? memmem(data, size, BEFORE_EDITS, strlen(BEFORE_EDITS)) : NULL;
    g_autofree char *path = user_description_path(MODEL_TYPE);
    g_assert(path_store(path, size ? data : "", end ? (size_t)(end - data) : size, NULL));
    g_autoptr(Model) model = read_description();
    if (model && end) {
        /* The description holds all that it inherited, so that an edit can reach any of that. */
        json_object_del(model->description, "extends");
        json_object_del(model->description, "with");
        for (const char *at = end + strlen(BEFORE_EDITS);
             (size_t)(data + size - at) >= sizeof(Edit); at += sizeof(Edit)) {
            Edit edit;
            memcpy(&edit, at, sizeof edit);
            apply_edit(model->description, edit);
        }
        write_json(path, model->description);
        model_free(model);
        model = read_description();
    }
    if (!model)
        return false;
    write_companions(model);
    return write_weights(model) && convert();
}
