#include "model/shard_name.h"

#include <stdlib.h>
#include <string.h>

static size_t digits_before(const char *end, const char *start)
{
    size_t digits = 0;
    while (end - digits > start && g_ascii_isdigit(*(end - digits - 1)))
        digits++;
    return digits;
}

ShardName shard_name_parse(const char *path)
{
    const char *slash = strrchr(path, '/');
    const char *base = slash ? slash + 1 : path;
    const char *dot = strrchr(base, '.');
    ShardName plain = {.path = path,
                       .stem_length = dot && dot > base ? (size_t)(dot - path) : strlen(path),
                       .number = 1};

    const char *of = g_strrstr(base, "-of-");
    if (!of)
        return plain;
    size_t digits = digits_before(of, base);
    const char *numbers = of - digits;
    const char *count = of + strlen("-of-");
    size_t count_digits = strspn(count, G_CSET_DIGITS);
    if (digits == 0 || digits > 6 || count_digits == 0 || count_digits > 6 || numbers == base ||
        numbers[-1] != '-')
        return plain;
    ShardName numbered = {.path = path,
                          .stem_length = (size_t)(numbers - 1 - path),
                          .number = (unsigned)strtoul(numbers, NULL, 10),
                          .count = (unsigned)strtoul(count, NULL, 10),
                          .digits = numbers[0] == '0' ? (int)digits : 1,
                          .rest = of};
    return numbered.number >= 1 && numbered.number <= numbered.count ? numbered : plain;
}

char *shard_name_sibling(const ShardName *name, unsigned number)
{
    if (name->count == 0)
        return g_strdup(name->path);
    return g_strdup_printf("%.*s-%0*u%s", (int)name->stem_length, name->path, name->digits, number,
                           name->rest);
}

char *shard_name_stem(const ShardName *name)
{
    g_autofree char *stem = g_strndup(name->path, name->stem_length);
    return g_path_get_basename(stem);
}
