#include "plan/options/pattern.h"

#include <stdint.h>
#include <string.h>

struct Pattern {
    GRegex *regex; /* or NULL, and then: */
    char *glob;
    char *needle;
};

/* The length of the list of numbers at `at`, brackets included, or 0 if it is plain text. */
static size_t number_list_length(const char *glob, const char *at)
{
    if (*at != '[' || (at != glob && at[-1] != '.') || !g_ascii_isdigit(at[1]))
        return 0;
    size_t end = 1 + strspn(at + 1, G_CSET_DIGITS ",-");
    bool whole =
        at[end] == ']' && g_ascii_isdigit(at[end - 1]) && (!at[end + 1] || at[end + 1] == '.');
    return whole ? end + 1 : 0;
}

/* A number too long to hold counts as the largest. */
static uint64_t take_number(const char **text)
{
    uint64_t number = 0;
    for (; g_ascii_isdigit(**text); ++*text)
        number = number < UINT64_MAX / 10 ? number * 10 + (uint64_t)(**text - '0') : UINT64_MAX;
    return number;
}

static bool list_holds(const char *list, uint64_t number)
{
    while (*list++ != ']') {
        uint64_t first = take_number(&list), last = first;
        if (*list == '-') {
            list++;
            last = take_number(&list);
        }
        if (first <= number && number <= last)
            return true;
    }
    return false;
}

/* Whether the glob matches from the start of `name` to the end of one of its parts. On a mismatch
 * only the latest star takes more text, which is enough and never exponential. */
static bool matches_at(const char *glob, const char *name)
{
    const char *at = glob, *after_star = NULL, *star_end = NULL;
    for (;;) {
        size_t list_length = number_list_length(glob, at);
        if (*at == '*') {
            after_star = ++at;
            star_end = name;
            continue;
        }
        if (!*at && (!*name || *name == '.'))
            return true;
        if (list_length) {
            if (g_ascii_isdigit(*name) && list_holds(at, take_number(&name))) {
                at += list_length;
                continue;
            }
        } else if (*at && *at == *name) {
            at++;
            name++;
            continue;
        }
        if (!after_star || !*star_end)
            return false;
        at = after_star;
        name = ++star_end;
    }
}

static char *longest_literal(const char *glob)
{
    const char *best = glob;
    size_t best_length = 0;
    for (const char *start = glob, *at = glob;; at++) {
        size_t skipped = *at == '*' ? 1 : number_list_length(glob, at);
        if (*at && !skipped)
            continue;
        if ((size_t)(at - start) > best_length) {
            best = start;
            best_length = (size_t)(at - start);
        }
        if (!*at)
            return g_strndup(best, best_length);
        start = at + skipped;
        at = start - 1;
    }
}

Pattern *pattern_new(const char *text, GError **error)
{
    if (!*text || g_str_equal(text, "re:")) {
        status_usage(error,
                     "the pattern is empty; name a part of a tensor's name, such as lm_head");
        return NULL;
    }
    g_autoptr(Pattern) pattern = g_new0(Pattern, 1);
    if (g_str_has_prefix(text, "re:")) {
        /* GRegex takes this on trust, and reads out of bounds otherwise. */
        if (!g_utf8_validate(text, -1, NULL)) {
            status_usage(error, "the regular expression is not UTF-8; write it in UTF-8");
            return NULL;
        }
        g_autoptr(GError) problem = NULL;
        pattern->regex = g_regex_new(text + strlen("re:"), G_REGEX_OPTIMIZE, 0, &problem);
        if (!pattern->regex) {
            status_usage(error, "%s", problem->message);
            return NULL;
        }
    } else {
        pattern->glob = g_strdup(text);
        pattern->needle = longest_literal(text);
    }
    return g_steal_pointer(&pattern);
}

void pattern_free(Pattern *pattern)
{
    if (!pattern)
        return;
    g_clear_pointer(&pattern->regex, g_regex_unref);
    g_free(pattern->glob);
    g_free(pattern->needle);
    g_free(pattern);
}

bool pattern_matches(const Pattern *pattern, const char *name)
{
    if (pattern->regex)
        return g_regex_match(pattern->regex, name, 0, NULL);

    for (const char *part = name;; part++) {
        if (matches_at(pattern->glob, part))
            return true;
        part = strchr(part, '.');
        if (!part)
            return false;
    }
}

const char *pattern_needle(const Pattern *pattern)
{
    return pattern->needle ? pattern->needle : "";
}
