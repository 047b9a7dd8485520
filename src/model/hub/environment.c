#include "model/hub/environment.h"

#include "base/input.h"
#include "base/path.h"

#include <string.h>

enum { USUAL_SECONDS = 10, MOST_SECONDS = 3600, TOKEN_FILE_BYTES = 4096 };

/* An empty variable counts as unset. */
static const char *variable(const char *name)
{
    const char *value = g_getenv(name);
    return value && *value ? value : NULL;
}

static const char *either(const char *name, const char *older_name)
{
    return variable(name) ? variable(name) : variable(older_name);
}

static char *stated_or_in_home(const char *stated, const char *name)
{
    if (stated)
        return path_expand_home(stated);
    g_autofree char *home = variable("HF_HOME")
                                ? path_expand_home(variable("HF_HOME"))
                                : g_build_filename(g_get_user_cache_dir(), "huggingface", NULL);
    return g_build_filename(home, name, NULL);
}

char *hub_cache_folder(void)
{
    return stated_or_in_home(either("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"), "hub");
}

char *hub_endpoint(void)
{
    const char *endpoint = variable("HF_ENDPOINT");
    if (!endpoint)
        return g_strdup("https://huggingface.co");
    size_t length = strlen(endpoint);
    while (length > 0 && endpoint[length - 1] == '/')
        length--;
    return g_strndup(endpoint, length);
}

static bool is_on(const char *value)
{
    g_autofree char *lower = g_ascii_strdown(value ? value : "", -1);
    return g_strv_contains((const char *const[]){"1", "on", "yes", "true", NULL}, lower);
}

bool hub_token(char **token, GError **error)
{
    *token = NULL;
    if (is_on(variable("HF_HUB_DISABLE_IMPLICIT_TOKEN")))
        return true;
    const char *stated = either("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN");
    g_autofree char *path = stated_or_in_home(variable("HF_TOKEN_PATH"), "token");
    g_autofree char *text = g_strdup(stated ? stated : "");
    if (!stated && g_file_test(path, G_FILE_TEST_EXISTS)) {
        g_autoptr(GBytes) file = input_read_all(path, TOKEN_FILE_BYTES, error);
        if (!file)
            return false;
        g_free(text);
        text = g_strdup(g_bytes_get_data(file, NULL));
    }
    for (const char *at = g_strstrip(text); *at; at++)
        if (!g_ascii_isgraph(*at))
            return status_fail(error,
                               "%s: holds more than a token; copy it again from the hub's settings",
                               stated ? "HF_TOKEN" : path);
    *token = *text ? g_steal_pointer(&text) : NULL;
    return true;
}

const char *hub_offline_variable(void)
{
    const char *name = variable("HF_HUB_OFFLINE") ? "HF_HUB_OFFLINE" : "TRANSFORMERS_OFFLINE";
    return is_on(variable(name)) ? name : NULL;
}

const char *hub_certificates(void)
{
    const char *file = variable("SSL_CERT_FILE");
    return file ? file : either("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE");
}

static long seconds_in(const char *name)
{
    gint64 seconds;
    return variable(name) &&
                   g_ascii_string_to_signed(variable(name), 10, 1, MOST_SECONDS, &seconds, NULL)
               ? (long)seconds
               : USUAL_SECONDS;
}

long hub_connect_seconds(void)
{
    return seconds_in("HF_HUB_ETAG_TIMEOUT");
}

long hub_stall_seconds(void)
{
    return seconds_in("HF_HUB_DOWNLOAD_TIMEOUT");
}
