#include "hub/environment.h"

#include "base/input.h"
#include "base/path.h"

#include <string.h>

enum { DEFAULT_SECONDS = 10, MAX_SECONDS = 3600, TOKEN_FILE_BYTES = 4096 };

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

static gboolean append_variable(const GMatchInfo *match, GString *result,
                                void *unused G_GNUC_UNUSED)
{
    g_autofree char *whole = g_match_info_fetch(match, 0);
    g_autofree char *name = g_match_info_fetch(match, 1);
    const char *value = g_getenv(name);
    g_string_append(result, value ? value : whole);
    return FALSE;
}

/* Expands ~, and then $NAME and ${NAME} where they are set, as huggingface_hub does. No shell has
 * done so for a value from a .env file, a container or a service. */
static char *expand(const char *path)
{
    g_autofree char *in_home = path_expand_home(path);
    g_autoptr(GRegex) reference = g_regex_new("\\$(?|(\\w+)|\\{([^}]*)\\})", G_REGEX_RAW, 0, NULL);
    return g_regex_replace_eval(reference, in_home, -1, 0, 0, append_variable, NULL, NULL);
}

/* The stated path or else HF_HOME/NAME, expanded. */
static char *stated_or_in_home(const char *stated, const char *name)
{
    if (stated)
        return expand(stated);
    g_autofree char *path =
        variable("HF_HOME") ? g_build_filename(variable("HF_HOME"), name, NULL)
                            : g_build_filename(g_get_user_cache_dir(), "huggingface", name, NULL);
    return expand(path);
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

/* The token that `hf auth login` stored for a profile, in an INI file; or NULL. */
static char *profile_token(const char *stored_tokens, const char *profile)
{
    g_autoptr(GKeyFile) file = g_key_file_new();
    g_autofree char *section = g_strconcat("oauth-", profile, NULL);
    if (!g_key_file_load_from_file(file, stored_tokens, G_KEY_FILE_NONE, NULL))
        return NULL;
    return g_key_file_get_value(file, section, "hf_token", NULL);
}

bool hub_token(char **token, GPtrArray *warnings, GError **error)
{
    *token = NULL;
    if (is_on(variable("HF_HUB_DISABLE_IMPLICIT_TOKEN")))
        return true;
    const char *profile = variable("HF_PROFILE");
    const char *stated = either("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN");
    g_autofree char *source = stated_or_in_home(variable("HF_TOKEN_PATH"), "token");
    g_autofree char *text = NULL;
    if (profile) {
        g_autofree char *folder = g_path_get_dirname(source);
        g_free(source);
        source = g_build_filename(folder, "stored_tokens", NULL);
        text = profile_token(source, profile);
        /* There is no fallback, since any other token would be another account's. */
        if (!text)
            warnings_add(warnings, "no-such-profile",
                         "HF_PROFILE is \"%s\", and %s has no such profile, so no token is sent; "
                         "unset it, or run `hf auth login`",
                         profile, source);
    } else if (stated) {
        g_free(source);
        source = g_strdup("HF_TOKEN");
        text = g_strdup(stated);
    } else if (g_file_test(source, G_FILE_TEST_EXISTS)) {
        g_autoptr(GBytes) file = input_read_all(source, TOKEN_FILE_BYTES, error);
        if (!file)
            return false;
        text = g_strdup(g_bytes_get_data(file, NULL));
    }
    if (!text)
        return true;
    for (const char *at = g_strstrip(text); *at; at++)
        if (!g_ascii_isgraph(*at))
            return status_fail(error,
                               "%s: holds more than a token; copy it again from the hub's settings",
                               source);
    *token = *text ? g_steal_pointer(&text) : NULL;
    return true;
}

bool hub_wants_symlinks(void)
{
    return !is_on(variable("HF_HUB_DISABLE_SYMLINKS"));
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

long hub_timeout(const char *name)
{
    gint64 seconds;
    return variable(name) &&
                   g_ascii_string_to_signed(variable(name), 10, 1, MAX_SECONDS, &seconds, NULL)
               ? (long)seconds
               : DEFAULT_SECONDS;
}
