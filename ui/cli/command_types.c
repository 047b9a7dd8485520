#include "cli/commands.h"
#include "cli/console.h"

#include "formats/storage.h"

#include <inttypes.h>
#include <math.h>

/* entrenar's estimate for an F32 model, in its own arithmetic so that the numbers agree. */
static uint64_t estimated_bytes(const Preset *preset, uint64_t bytes)
{
    return (uint64_t)((float)bytes * ((float)preset->nominal_bits / 32.0F));
}

/* Bits per weight with the scales, which for some types cost more in a small matrix than in this
 * one. */
static double true_bits(const Preset *preset)
{
    static const Shape square = {2, {4096, 4096}};
    FormatTarget target = {.format = preset->format,
                           .request = {.float_type = type_get(TYPE_BF16), .common_columns = 4096}};
    double bits = 8.0 * (double)storage_of(&target, preset->base, &square, NULL).bytes /
                  (double)shape_elements(&square);
    return preset->base->kind == TYPE_KIND_SCALED ? round(100 * bits) / 100 : bits;
}

static void print_json(const Preset *list, size_t count, const uint64_t *bytes)
{
    json_t *types = json_array();
    for (const Preset *preset = list; preset < list + count; preset++) {
        json_t *aliases = json_array();
        for (const char *const *alias = preset->aliases; *alias; alias++)
            json_array_append_new(aliases, json_string(*alias));
        json_t *type = json_pack("{ss so ss ss sf ss}", "name", preset->name, "aliases", aliases,
                                 "format", preset->format->name, "base_type", preset->base->name,
                                 "bits_per_weight", true_bits(preset), "suits", preset->suits);
        if (preset->quality) {
            json_object_set_new(type, "nominal_bits", json_real(preset->nominal_bits));
            json_object_set_new(type, "quality", json_integer(preset->quality));
        }
        if (preset->quality && bytes)
            json_object_set_new(type, "estimated_bytes",
                                json_integer((json_int_t)estimated_bytes(preset, *bytes)));
        json_array_append_new(types, type);
    }
    console_json(json_pack("{so}", "types", types));
}

static void print_table(const Preset *list, size_t count, const uint64_t *bytes)
{
    static const char *const plain[] = {"Type",     "Base",  ">Bits", ">Nominal",
                                        ">Quality", "Suits", NULL};
    static const char *const sized[] = {"Type",     "Base",      ">Bits", ">Nominal",
                                        ">Quality", ">Estimate", "Suits", NULL};
    Table *table = table_new(bytes ? sized : plain);
    for (const Preset *preset = list; preset < list + count; preset++) {
        table_add(table, preset->name);
        table_add(table, preset->base->name);
        table_add(table, text_short("%g", true_bits(preset)).text);
        table_add(table, preset->quality ? text_short("%g", preset->nominal_bits).text : "");
        table_add(table, preset->quality ? text_short("%d", preset->quality).text : "");
        if (bytes)
            table_add(table, preset->quality
                                 ? text_short("%" PRIu64, estimated_bytes(preset, *bytes)).text
                                 : "");
        table_add(table, preset->suits);
    }
    table_print(table);
    console_line("%s", "");
    console_line("Bits is the true cost of a weight in the base type. Presets raise some tensors");
    console_line("above it; 'quantplan plan MODEL --type NAME' gives a model's exact size.");
    console_line("The lower-case types are counted in their default format and groups.");
    console_line("Nominal bits and quality are entrenar's constants, not measurements.");
    if (bytes)
        console_line("The estimate, in bytes, is entrenar's too, and assumes an F32 model.");
}

bool command_types(const Arguments *arguments, GError **error)
{
    const char *size = arguments->flags[FLAG_BYTES];
    uint64_t bytes = 0;
    if (size && !text_parse_bytes(size, &bytes))
        return status_usage(error, "--bytes: '%s' is not a size such as 1000000000, 14GB or 4.5GiB",
                            size);
    size_t count;
    const Preset *list = presets(&count);
    const uint64_t *stated = size ? &bytes : NULL;
    (arguments->flags[FLAG_JSON] ? print_json : print_table)(list, count, stated);
    return true;
}
