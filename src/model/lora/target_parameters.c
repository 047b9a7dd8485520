#include "model/lora/target_parameters.h"

#include "base/json.h"

#include <string.h>

#define NESTED ".base_layer"
#define FUSED "gate_up_proj"

/* Appends the matrices OWNER.E.ROLE, for each expert E from 0 on and each of the roles, which end
 * with NULL. */
static bool find_numbered_experts(const TargetIndex *targets, const char *owner,
                                  const char *const *roles, GArray *found, GError **error)
{
    uint64_t experts = 0, stack_rows = 0;
    for (bool more = true; more; experts += more) {
        uint64_t rows = 0;
        for (const char *const *role = roles; *role && more; role++) {
            g_autofree char *name =
                g_strdup_printf("%s.%" G_GUINT64_FORMAT ".%s", owner, experts, *role);
            LoraTarget part;
            if (!targets_find(targets, name, PARAMETER_WEIGHT, &part, error))
                return false;
            more = part.tensor != NULL;
            if (!more)
                break;
            part.expert = experts;
            part.span.first_in_lora = rows;
            rows += part.span.count;
            g_array_append_val(found, part);
        }
        /* Experts of different heights, or half of one, make no stack. */
        if (rows > 0 && (!more || (experts > 0 && rows != stack_rows))) {
            g_array_set_size(found, 0);
            return true;
        }
        stack_rows = MAX(stack_rows, rows);
    }
    for (guint i = 0; i < found->len; i++) {
        g_array_index(found, LoraTarget, i).experts = experts;
        g_array_index(found, LoraTarget, i).stack_rows = stack_rows;
    }
    return true;
}

bool parameters_find_experts(const TargetIndex *targets, const char *name, GArray *found,
                             GError **error)
{
    LoraTarget whole;
    if (!targets_find(targets, name, PARAMETER_ANY, &whole, error))
        return false;
    if (whole.tensor) {
        const Shape *shape = &whole.tensor->view->shape;
        bool is_stack = shape->rank == 3 && shape_elements(shape) > 0;
        for (uint64_t expert = 0; is_stack && expert < shape->dims[0]; expert++) {
            LoraTarget part = {whole.tensor,
                               {expert * shape->dims[1], shape->dims[1], .in_stack = true},
                               .expert = expert,
                               .experts = shape->dims[0],
                               .stack_rows = shape->dims[1]};
            g_array_append_val(found, part);
        }
        return true;
    }
    const char *dot = strrchr(name, '.');
    if (!dot)
        return true;
    g_autofree char *owner = g_strndup(name, (size_t)(dot - name));
    const char *const halves[] = {"gate_proj", "up_proj", NULL}, *const single[] = {dot + 1, NULL};
    return find_numbered_experts(targets, owner, g_str_equal(dot + 1, FUSED) ? halves : single,
                                 found, error);
}

/* A is [experts x rank, inputs], and B [outputs, rank x experts]. */
bool parameters_pair_fits(const LoraModule *module, const LoraTarget *expert, bool transposed)
{
    const Shape *down = &module->keys[KEY_DOWN]->shape, *up = &module->keys[KEY_UP]->shape;
    uint64_t columns = target_shape(expert).dims[1];
    if (down->rank != 2 || up->rank != 2 || down->dims[0] != up->dims[1] || down->dims[0] == 0 ||
        expert->experts == 0 || down->dims[0] % expert->experts != 0)
        return false;
    if (transposed)
        return down->dims[1] == expert->stack_rows && up->dims[0] == columns;
    return up->dims[0] == expert->stack_rows && down->dims[1] == columns;
}

static bool fits_stack(const TargetIndex *targets, const LoraModule *module, const char *name,
                       bool transposed)
{
    g_autoptr(GArray) experts = g_array_new(FALSE, FALSE, sizeof(LoraTarget));
    return parameters_find_experts(targets, name, experts, NULL) && experts->len > 0 &&
           parameters_pair_fits(module, &g_array_index(experts, LoraTarget, 0), transposed);
}

/* As in PEFT, an entry is the parameter's whole name or its last parts. */
static bool is_listed(const json_t *listed, const char *name)
{
    g_autofree char *dotted = g_strconcat(".", name, NULL);
    for (size_t i = 0; i < json_array_size(listed); i++) {
        g_autofree char *entry =
            g_strconcat(".", json_string_value(json_array_get(listed, i)), NULL);
        if (g_str_has_suffix(dotted, entry))
            return true;
    }
    return false;
}

/* The owner's parameters that the adapter may be for, in the order in which PEFT wraps them. */
static bool list_parameters(const LoraAdapter *adapter, const json_t *listed,
                            const TargetIndex *targets, const char *owner, GPtrArray *names,
                            GError **error)
{
    g_autoptr(json_t) entries = json_copy(json_object_get(adapter->key_rules, "expert_parameters"));
    json_array_extend(entries, (json_t *)listed);
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const char *entry = json_string_value(json_array_get(entries, i));
        if (!entry)
            continue;
        const char *dot = strrchr(entry, '.');
        g_autofree char *name = g_strconcat(owner, ".", dot ? dot + 1 : entry, NULL);
        bool wanted = json_array_size(listed) > 0 ? is_listed(listed, name)
                                                  : g_str_has_suffix(owner, ".experts");
        if (!wanted || g_ptr_array_find_with_equal_func(names, name, g_str_equal, NULL))
            continue;
        LoraTarget target;
        g_autoptr(GArray) experts = g_array_new(FALSE, FALSE, sizeof(LoraTarget));
        if (!targets_find(targets, name, PARAMETER_ANY, &target, error) ||
            !parameters_find_experts(targets, name, experts, error))
            return false;
        /* In a source with numbered experts, gate_proj and up_proj also match as halves of
         * gate_up_proj. */
        g_autofree char *fused = g_strconcat(owner, "." FUSED, NULL);
        bool is_half =
            (g_str_has_suffix(name, ".gate_proj") || g_str_has_suffix(name, ".up_proj")) &&
            g_ptr_array_find_with_equal_func(names, fused, g_str_equal, NULL);
        if ((target.tensor || experts->len > 0) && !is_half)
            g_ptr_array_add(names, g_steal_pointer(&name));
    }
    return true;
}

bool parameters_name(LoraAdapter *adapter, const LoraConfig *config, const TargetIndex *targets,
                     GError **error)
{
    const json_t *listed = lora_config_get(config, "target_parameters");
    for (guint i = 0; i < adapter->modules->len; i++) {
        LoraModule *module = adapter->modules->pdata[i];
        if (!module->peft || !module->keys[KEY_DOWN])
            continue;
        guint depth = 0;
        for (; g_str_has_suffix(module->name, NESTED); depth++)
            module->name[strlen(module->name) - strlen(NESTED)] = '\0';
        g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
        if (!list_parameters(adapter, listed, targets, module->name, names, error))
            return false;

        /* The shapes decide where they can, and otherwise the depth. */
        const char *chosen = NULL;
        guint fitting = 0;
        for (guint k = 0; k < names->len; k++) {
            const char *name = names->pdata[k];
            if (fits_stack(targets, module, name, false) ||
                fits_stack(targets, module, name, true)) {
                chosen = name;
                fitting++;
            }
        }
        if (fitting != 1)
            chosen = depth < names->len ? names->pdata[names->len - 1 - depth] : NULL;
        if (chosen) {
            g_free(module->name);
            module->name = g_strdup(chosen);
            module->is_parameter = true;
        }
    }
    return true;
}

bool parameters_lie_transposed(const Model *model, const LoraAdapter *adapter,
                               const LoraConfig *config, const TargetIndex *targets)
{
    for (guint i = 0; i < adapter->modules->len; i++) {
        const LoraModule *module = adapter->modules->pdata[i];
        if (!module->is_parameter)
            continue;
        bool transposed = fits_stack(targets, module, module->name, true);
        if (transposed != fits_stack(targets, module, module->name, false))
            return transposed;
    }
    /* Before 0.19.0, PEFT took every stack for [experts, inputs, outputs]. 0.19.0 itself had the
     * two kinds of model the wrong way round. */
    const char *version = json_string_value(lora_config_get(config, "peft_version"));
    if (version && text_compare_naturally(version, "0.19") < 0)
        return true;
    const json_t *types = json_object_get(adapter->key_rules, "transposed_experts");
    bool transposed = model->architecture && list_has_text(types, model->architecture);
    return transposed != (g_strcmp0(version, "0.19.0") == 0);
}
