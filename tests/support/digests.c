/* Prints a checksum of what each type encodes and decodes, for comparing builds; see
 * tools/same-bytes. It fails if this machine's instruction sets disagree, or if a type is left out.
 */
#include "../unit/grouped_trial.h"
#include "formats/format.h"
#include "quant/codec.h"
#include "quant/low_rank.h"

#include <math.h>
#include <stdio.h>

/* The first rows are hard ones. No lane count divides the rows. */
enum { ROWS = 23, HARD_ROWS = 18, COLUMNS = 512, COUNT = ROWS * COLUMNS, REQUESTS = 4 };

static float weights[COUNT], decoded[COUNT];

static void fill(float largest)
{
    fill_like_weights(weights, COUNT, 1);
    fill_hard_rows(weights, HARD_ROWS, COLUMNS, largest);
}

static void note(GString *lines, const char *name, const char *what, const void *bytes, size_t size)
{
    g_autofree char *digest = g_compute_checksum_for_data(G_CHECKSUM_MD5, bytes, size);
    g_string_append_printf(lines, "%s %s %s\n", name, what, digest);
}

static void note_encoding(GString *lines, const Type *type)
{
    float importance[COLUMNS];
    fill_like_weights(importance, COLUMNS, 2);
    for (size_t i = 0; i < COLUMNS; i++)
        importance[i] = i / 48 % 5 ? ldexpf(fabsf(importance[i]), i < 256 ? 0 : (int)i - 400) : 0;
    fill(type->largest);
    size_t size = type_bytes(type, COUNT);
    g_autofree uint8_t *blocks = g_malloc(size);
    codec_encode(type, weights, ROWS, COLUMNS, NULL, blocks);
    note(lines, type->name, "encoded", blocks, size);
    codec_encode(type, weights, ROWS, COLUMNS, importance, blocks);
    note(lines, type->name, "encoded with importance", blocks, size);
}

static void note_decoding(GString *lines, const Type *type)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    size_t size = type_bytes(type, COUNT);
    g_autofree uint8_t *blocks = g_malloc(size);
    for (size_t i = 0; i < size; i++)
        blocks[i] = (uint8_t)g_rand_int(random);
    codec_decode(type, blocks, COUNT, decoded);
    /* Processors make NaNs with different bits. */
    for (size_t i = 0; i < COUNT; i++)
        decoded[i] = isnan(decoded[i]) ? NAN : decoded[i];
    note(lines, type->name, "decoded", decoded, sizeof decoded);
}

static void note_scheme(GString *lines, const char *name, const QuantScheme *scheme)
{
    fill(scheme_max_weight(scheme));
    g_auto(Trial) trial = trial_run(scheme, weights, ROWS, COLUMNS);
    note(lines, name, "codes", trial.coded.codes, COUNT);
    note(lines, name, "decoded", trial.decoded, sizeof decoded);
}

static SchemeRequest request_numbered(size_t number)
{
    switch (number) {
    case 0:
        return (SchemeRequest){.range = RANGE_MSE};
    case 1:
        return (SchemeRequest){.range = RANGE_MSE, .scheme = SCHEME_ASYMMETRIC, .group = 32};
    case 2:
        return (SchemeRequest){
            .range = RANGE_MINMAX, .double_quant_stated = true, .double_quant = true, .group = 64};
    default:
        return (SchemeRequest){.range = RANGE_PERCENTILE,
                               .percentile = 99,
                               .granularity_stated = true,
                               .granularity = PER_TENSOR};
    }
}

/* In every format that holds it. False if none takes it. */
static bool note_scaled(GString *lines, const Type *type)
{
    static const TypeId float_types[] = {TYPE_BF16, TYPE_F16, TYPE_F32};
    /* Some formats want more rows than it takes to try a scheme. */
    Shape shape = {.rank = 2, .dims = {COLUMNS, COLUMNS}};
    size_t before = lines->len;
    for (size_t id = 0; format_all()[id]; id++) {
        const Format *format = format_all()[id];
        if (format->block_types || !format_holds(format, type))
            continue;
        for (size_t i = 0; i < REQUESTS; i++) {
            SchemeRequest request = request_numbered(i);
            request.common_columns = COLUMNS;
            request.float_type = type_get(float_types[(id + i) % G_N_ELEMENTS(float_types)]);
            if (format->float_type)
                request.float_type = format->float_type(request.float_type);
            g_autofree char *name = g_strdup_printf("%s %s %zu", type->name, format->name, i);
            QuantScheme scheme;
            if (format->choose_scheme(type, &request, &shape, &scheme))
                note_scheme(lines, name, &scheme);
        }
    }
    return lines->len > before;
}

static void note_product(GString *lines)
{
    enum { RANK = 7 };
    float left[ROWS * RANK], right[RANK * COLUMNS];
    fill_like_weights(left, G_N_ELEMENTS(left), 3);
    fill_like_weights(right, G_N_ELEMENTS(right), 4);
    fill(1);
    low_rank_add(&(LowRankProduct){ROWS, RANK, COLUMNS, left, right, 0.7F}, weights, COLUMNS);
    note(lines, "LoRA", "merged", weights, sizeof weights);
}

static char *digests(void)
{
    GString *lines = g_string_new(NULL);
    for (TypeId id = 0; id < TYPE_NAMED_COUNT; id++) {
        const Type *type = type_get(id);
        if (type_can_encode(type))
            note_encoding(lines, type);
        if (type_can_decode(type))
            note_decoding(lines, type);
        if (type->kind == TYPE_KIND_SCALED && !note_scaled(lines, type))
            g_error("no format gave %s a scheme", type->name);
    }
    note_product(lines);
    return g_string_free(lines, FALSE);
}

static void print_differences(const char *expected, const char *found)
{
    g_auto(GStrv) lines = g_strsplit(found, "\n", -1);
    for (char **line = lines; *line; line++)
        if (!strstr(expected, *line))
            fprintf(stderr, "%s differs from baseline: %s\n", isa_name(codec_isa()), *line);
}

int main(void)
{
    codec_use_isa(ISA_BASELINE);
    g_autofree char *expected = digests();
    fputs(expected, stdout);
    int status = 0;
    for (Isa isa = ISA_BASELINE + 1; isa < ISA_COUNT; isa++) {
        if (!isa_available(isa))
            continue;
        codec_use_isa(isa);
        g_autofree char *found = digests();
        if (g_str_equal(found, expected)) {
            fprintf(stderr, "%s agrees with baseline\n", isa_name(isa));
        } else {
            print_differences(expected, found);
            status = 1;
        }
    }
    return status;
}
