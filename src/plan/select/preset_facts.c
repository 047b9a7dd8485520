/* Reads from a model what the presets' rules ask about. */
#include "base/embedded.h"
#include "base/json.h"
#include "container/tensor_name.h"
#include "export/gguf/tensor_table.h"
#include "plan/select/preset.h"

#include <string.h>

static uint64_t setting(const Export *export, const char *architecture, const char *name,
                        uint64_t absent)
{
    g_autofree char *key = g_strconcat(architecture, ".", name, NULL);
    return gguf_get_count(export->metadata, key, absent);
}

static uint16_t model_conditions(const Export *export, const char *architecture)
{
    uint64_t heads = setting(export, architecture, "attention.head_count", 0);
    uint64_t key_heads = setting(export, architecture, "attention.head_count_kv", heads);
    uint64_t group = key_heads ? heads / key_heads : 0;
    uint64_t experts = setting(export, architecture, "expert_count", 0);
    bool is_70b = setting(export, architecture, "block_count", 0) == 80 &&
                  (g_str_equal(architecture, "qwen2") ||
                   (g_str_equal(architecture, "llama") && heads != key_heads));
    return (group >= 4 ? WHEN_GROUPED : 0) | (is_70b ? WHEN_70B : 0) |
           (experts == 8 ? WHEN_EIGHT_EXPERTS : 0) | (experts >= 4 ? WHEN_FOUR_EXPERTS : 0) |
           (g_str_equal(architecture, "falcon") ? WHEN_FALCON : 0);
}

static uint16_t depth_conditions(uint64_t i, uint64_t n)
{
    bool favoured = i < n / 8 || i >= 7 * n / 8 || (i - n / 8) % 3 == 2;
    return (i < 2 ? WHEN_FIRST_TWO : 0) | (i < 4 ? WHEN_FIRST_FOUR : 0) |
           (i < n / 16 ? WHEN_FIRST_SIXTEENTH : 0) | (i < n / 8 ? WHEN_FIRST_EIGHTH : 0) |
           (i >= 7 * n / 8 ? WHEN_LAST_EIGHTH : 0) | (favoured ? WHEN_FAVOURED : 0);
}

static PresetRole role_of(const ExportTensor *tensor, bool has_output)
{
    static const struct {
        const char *before, *after; /* an underscore */
        PresetRole role;
    } parts[] = {
        {"attn", "v.weight", PRESET_ROLE_ATTN_V},
        {"attn", "qkv.weight", PRESET_ROLE_ATTN_V},
        {"attn", "qkv_gate.weight", PRESET_ROLE_ATTN_V},
        {"attn", "kv_b.weight", PRESET_ROLE_ATTN_V},
        {"attn", "k.weight", PRESET_ROLE_ATTN_K},
        {"ffn", "down", PRESET_ROLE_FFN_DOWN},
        {"attn", "output.weight", PRESET_ROLE_ATTN_OUTPUT},
        {"attn", "q.weight", PRESET_ROLE_ATTN_Q},
        {"ffn", "gate", PRESET_ROLE_FFN_GATE},
        {"ffn", "up", PRESET_ROLE_FFN_UP},
        {"token", "embd.weight", PRESET_ROLE_EMBEDDING},
    };
    if (tensor->fixed_type)
        return PRESET_ROLE_NONE;
    if (tensor->tied || g_str_equal(tensor->name, "output.weight") ||
        (!has_output && g_str_equal(tensor->name, "per_layer_token_embd.weight")))
        return PRESET_ROLE_OUTPUT;
    /* Looking around each underscore is far quicker than a search for each part. */
    const char *name = tensor->role ? tensor->role : tensor->name;
    for (const char *mark = strchr(name, '_'); mark; mark = strchr(mark + 1, '_')) {
        for (size_t i = 0; i < G_N_ELEMENTS(parts); i++) {
            if (mark[1] != parts[i].after[0] || !g_str_has_prefix(mark + 1, parts[i].after))
                continue;
            size_t length = strlen(parts[i].before);
            if ((size_t)(mark - name) >= length && g_str_has_prefix(mark - length, parts[i].before))
                return parts[i].role;
        }
    }
    return PRESET_ROLE_NONE;
}

static bool is_mlp(PresetRole role)
{
    return role == PRESET_ROLE_FFN_DOWN || role == PRESET_ROLE_FFN_GATE ||
           role == PRESET_ROLE_FFN_UP;
}

static void add_roles(const Export *export, PresetFacts *facts)
{
    g_autofree char *stated = gguf_get_string(export->metadata, "general.architecture");
    const char *architecture = stated ? stated : "";
    bool has_output = false;
    for (size_t i = 0; i < export->tensor_count; i++)
        has_output |= g_str_equal(export->tensors[i].name, "output.weight");

    g_autoptr(json_t) roles = embedded_json("roles.json");
    const json_t *eight_bits =
        json_object_get(json_object_get(roles, "eight_bits_in"), architecture);
    uint16_t shared = model_conditions(export, architecture);
    uint64_t total[PRESET_ROLE_COUNT] = {0}, seen[PRESET_ROLE_COUNT] = {0};
    for (size_t i = 0; i < export->tensor_count; i++) {
        facts[i].role = role_of(&export->tensors[i], has_output);
        if (list_has_pattern_for(eight_bits, export->tensors[i].name))
            facts[i].role = PRESET_ROLE_EIGHT_BITS;
        facts[i].conditions = shared;
        total[facts[i].role]++;
    }
    for (PresetRole role = 0; role < PRESET_ROLE_COUNT; role++)
        if (is_mlp(role))
            total[role] = setting(export, architecture, "block_count", total[role]);

    /* A mixture of experts can have several tensors of a role in a block, so there the name gives
     * the depth. */
    bool has_experts = setting(export, architecture, "expert_count", 0) > 1;
    for (size_t i = 0; i < export->tensor_count; i++) {
        PresetRole role = facts[i].role;
        const char *name = export->tensors[i].name;
        uint64_t depth = seen[role]++;
        facts[i].conditions |= depth < total[role] / 8 ? WHEN_FIRST_EIGHTH_SEEN : 0;
        if (is_mlp(role) && has_experts && g_str_has_prefix(name, GGUF_BLOCK))
            depth = g_ascii_strtoull(name + strlen(GGUF_BLOCK), NULL, 10);
        facts[i].conditions |= depth_conditions(depth, total[role]);
    }
}

PresetFacts *preset_facts(const Export *export)
{
    PresetFacts *facts = g_new(PresetFacts, export->tensor_count);
    for (size_t i = 0; i < export->tensor_count; i++) {
        const ExportTensor *tensor = &export->tensors[i];
        facts[i] =
            (PresetFacts){.decodable = type_can_decode(tensor->view->type),
                          .stacked = name_is_expert_stack(tensor->name),
                          .unmixed = tensor->unmixed,
                          .next_fused = tensor->next_fused,
                          .columns = (tensor->matrix ? tensor->matrix : tensor->view)->columns,
                          .weights = shape_elements(&tensor->view->shape)};
    }
    if (export->metadata)
        add_roles(export, facts);
    return facts;
}
