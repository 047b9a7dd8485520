#include "nn/network_reading.h"

#include "base/json.h"

#include <float.h>

void reading_complain(Reading *reading, const char *format, ...)
{
    if (reading->problem)
        return;
    va_list arguments;
    va_start(arguments, format);
    reading->problem = g_strdup_vprintf(format, arguments);
    va_end(arguments);
}

size_t reading_count(Reading *reading, const char *key, size_t absent, size_t least, size_t most)
{
    g_autofree char *full = g_strjoin(".", reading->architecture, key, NULL);
    uint64_t count = gguf_get_count(reading->network->export->metadata, full, absent);
    if (count < least || count > most)
        reading_complain(reading, "%s is %" G_GUINT64_FORMAT ", not from %zu to %zu", full, count,
                         least, most);
    return CLAMP(count, least, most);
}

float reading_real(Reading *reading, const char *key, double absent)
{
    g_autofree char *full = g_strjoin(".", reading->architecture, key, NULL);
    double value = gguf_get_real(reading->network->export->metadata, full, absent);
    if (!(value >= 0 && value <= FLT_MAX))
        reading_complain(reading, "%s is %g", full, value);
    return (float)value;
}

bool reading_manner_is(const Reading *reading, const char *key, const char *word)
{
    return g_strcmp0(member_text(reading->manners, key), word) == 0;
}

double reading_manner_number(const Reading *reading, const char *key)
{
    return json_number_value(json_object_get(reading->manners, key));
}

const ExportTensor *reading_claim_shaped(Reading *reading, const char *name, Shape wanted)
{
    const ExportTensor *tensor = g_hash_table_lookup(reading->unused, name);
    g_hash_table_remove(reading->unused, name);
    /* GGUF does not keep a leading dimension of 1. */
    bool is_row = wanted.rank == 2 && wanted.dims[0] == 1;
    if (tensor && is_row && tensor->view->shape.rank == 1)
        wanted = (Shape){1, {wanted.dims[1]}};
    if (tensor && !shape_equal(&tensor->view->shape, &wanted))
        reading_complain(reading, "%s is %s where its settings call for %s", name,
                         shape_text(&tensor->view->shape).text, shape_text(&wanted).text);
    return tensor;
}

const ExportTensor *reading_claim(Reading *reading, const char *name, size_t rows, size_t columns)
{
    return reading_claim_shaped(reading, name,
                                rows ? (Shape){2, {rows, columns}} : (Shape){1, {columns}});
}

NetworkModule reading_claim_module(Reading *reading, const char *name, size_t rows, size_t columns,
                                   bool required)
{
    NetworkModule module = {
        .weight = reading_claim(reading, text_short("%s.weight", name).text, rows, columns)};
    if (module.weight)
        module.bias =
            reading_claim(reading, text_short("%s.bias", name).text, 0, rows ? rows : columns);
    else if (required)
        reading_complain(reading, "%s.weight is missing", name);
    return module;
}

size_t reading_rows(const Reading *reading, const char *name)
{
    const ExportTensor *tensor = g_hash_table_lookup(reading->unused, name);
    return tensor ? tensor->view->rows : 0;
}
