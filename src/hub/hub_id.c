#include "hub/hub_id.h"

#include <string.h>
#include <sys/stat.h>

#define SCHEME "hf://"
#define PAGE "^(?:https?://)?(?:www\\.)?(?:huggingface\\.co|hf\\.co)/"
#define PART "[A-Za-z0-9_][A-Za-z0-9_.-]{0,95}"
#define REPOSITORY "(?<repository>" PART "/" PART ")"
/* refs/pr/N and refs/convert/X may be written with their slashes unescaped. */
#define REVISION "(?<revision>refs/(?:pr|convert)/[^/?#]+|[^/?#]+)"

#define BARE_FORM "^" REPOSITORY "(?:@(?<revision>.+))?$"
#define SCHEME_FORM "^" SCHEME "(?:models/)?" REPOSITORY "(?:@" REVISION ")?(?:/(?<path>.*?))?/*$"
#define PAGE_FORM                                                                                  \
    PAGE REPOSITORY "(?:/(?:tree|blob|resolve|raw|commit)/" REVISION "(?:/(?<path>[^?#]*?))?)?"    \
                    "/*(?:[?#].*)?$"
#define LOCAL_FILE "\\.(gguf|safetensors|ya?ml|json|bin|pth?|ckpt|dat|imatrix|txt)$"

#define MATCH_FLAGS (G_REGEX_RAW | G_REGEX_DOLLAR_ENDONLY)
#define LONGEST_PATH 1024

static bool matches(const char *pattern, const char *text)
{
    return g_regex_match_simple(pattern, text, MATCH_FLAGS, 0);
}

static bool is_bare_id(const char *text)
{
    if (!matches(BARE_FORM, text) || matches(LOCAL_FILE, text))
        return false;
    /* If OWNER is a folder here, the text is more likely a mistyped path. */
    g_autofree char *owner = g_strndup(text, strcspn(text, "/"));
    return !g_file_test(owner, G_FILE_TEST_IS_DIR);
}

bool hub_is_id(const char *text)
{
    struct stat status;
    return lstat(text, &status) != 0 &&
           (g_str_has_prefix(text, SCHEME) || matches(PAGE, text) || is_bare_id(text));
}

bool hub_path_is_safe(const char *path)
{
    return strlen(path) <= LONGEST_PATH && !matches("(^|/)\\.{0,2}(/|$)", path);
}

bool hub_is_hex(const char *text, size_t digits)
{
    return text && strlen(text) == digits && strspn(text, "0123456789abcdef") == digits;
}

static char *named_group(const GMatchInfo *match, const char *name, bool escaped,
                         const char *absent)
{
    g_autofree char *text = g_match_info_fetch_named(match, name);
    if (!text || !*text)
        return g_strdup(absent);
    char *plain = escaped ? g_uri_unescape_string(text, NULL) : NULL;
    return plain ? plain : g_steal_pointer(&text);
}

HubId *hub_id_parse(const char *text, GError **error)
{
    bool page = matches(PAGE, text), bare = !page && !g_str_has_prefix(text, SCHEME);
    const char *form = bare ? BARE_FORM : SCHEME_FORM;
    g_autoptr(GRegex) regex = g_regex_new(page ? PAGE_FORM : form, MATCH_FLAGS, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    g_autoptr(HubId) id = g_new0(HubId, 1);
    if (g_regex_match(regex, text, 0, &match)) {
        id->repository = named_group(match, "repository", false, "");
        id->revision = named_group(match, "revision", true, "main");
        id->path = named_group(match, "path", page, "");
        id->bare = bare;
        if (!matches("\\.\\.|--", id->repository) && hub_path_is_safe(id->revision) &&
            (!*id->path || hub_path_is_safe(id->path)))
            return g_steal_pointer(&id);
    }
    status_fail(error,
                "%s: is neither a file here nor the name of a model on the hub; write "
                "hf://OWNER/NAME[@REVISION][/FILE]",
                text);
    return NULL;
}

void hub_id_free(HubId *id)
{
    if (!id)
        return;
    g_free(id->repository);
    g_free(id->revision);
    g_free(id->path);
    g_free(id);
}
