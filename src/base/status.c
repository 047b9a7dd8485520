#include "base/status.h"

#include <errno.h>

static GQuark status_domain(void)
{
    return g_quark_from_static_string("quantplan");
}

void status_set(GError **error, StatusCode code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_propagate_error(error, g_error_new_valist(status_domain(), (int)code, format, arguments));
    va_end(arguments);
}

void status_set_errno(GError **error, const char *format, ...)
{
    const char *cause = g_strerror(errno);
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *action = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    status_set(error, STATUS_FAILED, "%s: %s", action, cause);
}

bool status_is(const GError *error, StatusCode code)
{
    return g_error_matches(error, status_domain(), (int)code);
}

static void warning_free(void *pointer)
{
    Warning *warning = pointer;
    g_free(warning->id);
    g_free(warning->text);
    g_free(warning);
}

GPtrArray *warnings_new(void)
{
    return g_ptr_array_new_with_free_func(warning_free);
}

void warnings_add(GPtrArray *warnings, const char *id, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    Warning warning = {g_strdup(id), g_strdup_vprintf(format, arguments)};
    va_end(arguments);
    g_ptr_array_add(warnings, g_memdup2(&warning, sizeof warning));
}

void warnings_copy(GPtrArray *warnings, const GPtrArray *more)
{
    for (guint i = 0; i < more->len; i++)
        warnings_add(warnings, warning_at(more, i)->id, "%s", warning_at(more, i)->text);
}

bool warnings_contain(const GPtrArray *warnings, const char *text)
{
    for (guint i = 0; i < warnings->len; i++)
        if (g_str_equal(warning_at(warnings, i)->text, text))
            return true;
    return false;
}
