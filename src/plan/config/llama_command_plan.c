/* Works out the type that llama-quantize would give each tensor, and writes a rule for each that
 * the preset alone would not. */
#include "export/gguf/tensor_table.h"
#include "model/fetch.h"
#include "plan/config/llama_command.h"
#include "plan/config/manifest.h"
#include "plan/options/gguf_overrides.h"
#include "plan/select/budget.h"
#include "plan/select/rule_editing.h"

#include <math.h>

typedef struct {
    const LlamaCommand *command;
    const Catalog *catalog;
    Plan *plan;
    GPtrArray *warnings;
    bool has_imatrix;
    const Type **stated; /* for each tensor: what a flag gives it, or NULL */
    bool embedding_type_used, output_type_used, output_left;
    size_t *matches; /* for each override: the tensors that it decides */
} LlamaEmulation;

/* Whether llama-quantize looks at patterns, roles and row lengths at all. */
static bool mixes(const LlamaEmulation *self)
{
    const Preset *preset = self->command->preset;
    return !preset->copies && !plan_is_pure(self->plan) && type_is_quantized(preset->base);
}

static const Type *fitting(const Type *type, size_t columns)
{
    if (type_fits(type, columns) || !type_can_encode(type))
        return type;
    const Type *substitute = preset_fallback(type);
    return substitute && type_fits(substitute, columns) ? substitute : type_get(TYPE_F16);
}

static const Type *type_by_pattern(LlamaEmulation *self, const char *name)
{
    const GPtrArray *overrides = self->command->overrides;
    for (guint i = 0; i < overrides->len; i++) {
        const LlamaOverride *override = overrides->pdata[i];
        if (g_regex_match(override->regex, name, 0, NULL)) {
            self->matches[i]++;
            return override->type;
        }
    }
    return NULL;
}

static const Type *stated_type(LlamaEmulation *self, size_t index)
{
    const LlamaCommand *command = self->command;
    const ExportTensor *tensor = &self->catalog->tensors[index];
    const PresetFacts *facts = &self->catalog->facts[index];
    bool is_output = g_str_equal(tensor->name, GGUF_OUTPUT);
    bool is_embedding = g_str_equal(tensor->name, GGUF_EMBEDDING) ||
                        g_str_equal(tensor->name, "per_layer_" GGUF_EMBEDDING);
    if (is_output && command->leaves_output) {
        self->output_left = true;
        return tensor->view->type;
    }
    if (is_embedding && command->embedding_type) {
        self->embedding_type_used = true;
        return command->embedding_type;
    }
    if (is_output && command->output_type) {
        self->output_type_used = true;
        return command->output_type;
    }
    const Type *type = mixes(self) ? type_by_pattern(self, tensor->name) : NULL;
    if (!type && mixes(self) && facts->role == PRESET_ROLE_OUTPUT && command->output_type) {
        self->output_type_used = true;
        type = command->output_type;
    }
    return type ? fitting(type, facts->columns) : NULL;
}

static const char *why_unmixed(const LlamaEmulation *self)
{
    return plan_is_pure(self->plan) && !self->command->preset->copies ? "--pure"
                                                                      : self->command->name.text;
}

static void warn_of_ignored_flags(const LlamaEmulation *self)
{
    const LlamaCommand *command = self->command;
    const struct {
        bool is_ignored;
        const char *name;
    } flags[] = {
        {command->embedding_type && !self->embedding_type_used, "token-embedding-type"},
        {command->output_type && !self->output_type_used, "output-tensor-type"},
        {command->leaves_output && !self->output_left && !command->preset->copies,
         "leave-output-tensor"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(flags); i++)
        if (flags[i].is_ignored)
            warnings_add(
                self->warnings, "no-effect", "--%s has no effect, as in llama-quantize, since %s",
                flags[i].name,
                command->preset->copies
                    ? "COPY converts nothing"
                    : "another flag comes first, or the model has no such tensor of its own");
    if (!mixes(self) && command->overrides->len > 0)
        warnings_add(self->warnings, "no-effect",
                     "--tensor-type has no effect under %s, as in llama-quantize",
                     why_unmixed(self));
    for (guint i = 0; mixes(self) && i < command->overrides->len; i++)
        if (self->matches[i] == 0)
            warnings_add(self->warnings, "no-effect",
                         "--tensor-type '%s' has no effect: it matches no tensor that can be "
                         "quantized, or another flag comes first",
                         ((LlamaOverride *)command->overrides->pdata[i])->text);
}

/* The presets go by depth, which llama-quantize tells by counting. It does not count a tensor that
 * a flag names, and it takes the number of blocks from before pruning. So these are the facts of an
 * export that has such tensors last, and the source's settings. */
static PresetFacts *facts_as_counted(const LlamaEmulation *self, GError **error)
{
    const Catalog *catalog = self->catalog;
    g_autoptr(Export) unpruned = NULL;
    Export counted = *catalog->export;
    if (plan_text(self->plan, OPTION_PRUNE_LAYERS)) {
        unpruned =
            export_for_format(catalog->model, catalog->export->format, catalog->family, error);
        if (!unpruned)
            return NULL;
        counted.metadata = unpruned->metadata;
        overrides_edit_metadata(counted.metadata, self->plan);
    }
    g_autofree ExportTensor *tensors = counted.tensors = g_new(ExportTensor, catalog->count);
    g_autofree size_t *places = g_new(size_t, catalog->count);
    for (size_t i = 0, first = 0, last = catalog->count; i < catalog->count; i++) {
        places[i] = self->stated[i] ? --last : first++;
        tensors[places[i]] = catalog->tensors[i];
    }
    g_autofree PresetFacts *in_that_order = preset_facts(&counted);
    PresetFacts *facts = g_new(PresetFacts, catalog->count);
    for (size_t i = 0; i < catalog->count; i++)
        facts[i] = in_that_order[places[i]];
    return facts;
}

static const Type *default_type(const LlamaEmulation *self, const PresetFacts *facts)
{
    const Preset *preset = self->command->preset;
    return fitting(mixes(self) ? preset_type(preset, facts, self->has_imatrix) : preset->base,
                   facts->columns);
}

static bool check_type(const LlamaEmulation *self, const ExportTensor *tensor, const Type *type,
                       GError **error)
{
    const char *path = self->catalog->model->path;
    const Type *stored = tensor->view->stored_type;
    if (type == stored)
        return true;
    if (!type_can_encode(type))
        return status_fail(error,
                           "%s: %s would be %s, which quantplan cannot encode; give it another "
                           "type, such as Q2_K",
                           path, tensor->source_name, type->name);
    if (!type_fits(type, tensor->view->columns))
        return status_fail(error,
                           "%s: %s has rows of %zu, which %s does not fit; give it another type, "
                           "such as %s",
                           path, tensor->source_name, tensor->view->columns, type->name,
                           fitting(type, tensor->view->columns)->name);
    /* A dry run of llama-quantize's does not get so far as to notice. */
    return !type_is_quantized(stored) || self->command->requantizes || self->command->is_dry_run ||
           status_fail(error,
                       "%s: %s is %s already; start from the model in F32, F16 or BF16, or add "
                       "--allow-requantize",
                       path, tensor->source_name, stored->name);
}

/* `departures` has a type for each tensor that needs a rule. */
static void add_rules(const LlamaEmulation *self, const Type **departures)
{
    const Catalog *catalog = self->catalog;
    g_autoptr(TensorTree) tree = tensor_tree_new(catalog->export);
    g_autofree bool *selected = g_new(bool, catalog->count);
    for (size_t first = 0; first < catalog->count; first++) {
        const Type *type = departures[first];
        if (!type)
            continue;
        for (size_t i = 0; i < catalog->count; i++) {
            selected[i] = departures[i] == type;
            if (selected[i])
                departures[i] = NULL;
        }
        /* A type that cannot be encoded is the one that those tensors have already. */
        if (type_can_encode(type))
            rules_set_type(self->plan, catalog, tree, selected, type);
        else
            rules_exclude(self->plan, catalog, tree, selected, true);
    }
}

static bool emulate(LlamaEmulation *self, GError **error)
{
    const Catalog *catalog = self->catalog;
    g_autofree const Type **stated = self->stated = g_new0(const Type *, catalog->count);
    g_autofree size_t *matches = g_new0(size_t, self->command->overrides->len);
    self->matches = matches;
    bool copies = self->command->preset->copies;
    for (size_t i = 0; !copies && i < catalog->count; i++)
        stated[i] = catalog->tensors[i].fixed_type ? NULL : stated_type(self, i);
    warn_of_ignored_flags(self);
    if (copies)
        return true;

    g_autofree PresetFacts *facts = facts_as_counted(self, error);
    g_autofree const Type **departures = g_new0(const Type *, catalog->count);
    size_t shifted = 0;
    for (size_t i = 0; facts && i < catalog->count; i++) {
        if (catalog->tensors[i].fixed_type)
            continue;
        const Type *type = stated[i] ? stated[i] : default_type(self, &facts[i]);
        if (!check_type(self, &catalog->tensors[i], type, error))
            return false;
        departures[i] = type == default_type(self, &catalog->facts[i]) ? NULL : type;
        shifted += departures[i] && !stated[i];
    }
    if (shifted > 0)
        warnings_add(self->warnings, "depth-miscounted",
                     "%s gives %zu other tensor%s another type than usual, as in llama-quantize, "
                     "which miscounts their depth under these flags",
                     self->command->name.text, shifted, text_plural(shifted));
    add_rules(self, departures);
    return facts != NULL;
}

/* llama-quantize goes on without a matrix of which nothing is left. */
static bool settle_imatrix(LlamaEmulation *self, GError **error)
{
    Plan *plan = self->plan;
    const char *path = plan_text(plan, OPTION_IMATRIX);
    g_autoptr(GPtrArray) repeated = warnings_new();
    g_autoptr(Imatrix) imatrix = path ? hub_open_imatrix(path, repeated, error) : NULL;
    if (path && !imatrix)
        return false;
    if (imatrix)
        overrides_edit_imatrix(imatrix, plan);
    self->has_imatrix = imatrix && g_hash_table_size(imatrix->entries) > 0;
    if (self->has_imatrix)
        return true;
    const char *flag = plan_text(plan, OPTION_IMATRIX_SKIP) ? "--exclude-weights" : NULL;
    if (plan_text(plan, OPTION_IMATRIX_ONLY))
        flag = "--include-weights";
    if (path)
        warnings_add(self->warnings, "imatrix-unused",
                     "%s: %s leaves no entry, so it is not used, as in llama-quantize", path,
                     flag ? flag : "pruning");
    else if (flag)
        warnings_add(self->warnings, "no-effect", "%s has no effect without --imatrix", flag);
    plan_unset(plan, OPTION_IMATRIX);
    plan_unset(plan, OPTION_IMATRIX_ONLY);
    plan_unset(plan, OPTION_IMATRIX_SKIP);
    return true;
}

/* Even one shard is numbered, and every name ends in .gguf. */
static void keep_split(Plan *plan, const Model *model)
{
    plan_put(plan, OPTION_SHARDS, text_short("%u", MAX(model->inputs->len, 1)).text, ORIGIN_FLAG);
    const char *output = plan_text(plan, OPTION_OUTPUT);
    g_autofree char *suffixed =
        g_strconcat(output, g_str_has_suffix(output, ".gguf") ? "" : ".gguf", NULL);
    plan_put(plan, OPTION_OUTPUT, suffixed, ORIGIN_FLAG);
}

/* The budget is the preset's own bits, or the fewest that this model can have. */
static bool refuse_preset(const LlamaEmulation *self, GError **error)
{
    const LlamaCommand *command = self->command;
    g_autoptr(Plan) plan = plan_copy(self->plan);
    plan_unset(plan, OPTION_PURE);
    g_autoptr(Imatrix) imatrix =
        self->has_imatrix ? plan_open_imatrix(plan, self->warnings, NULL) : NULL;
    g_autoptr(Layout) layout = layout_new(self->catalog, plan, imatrix, NULL, NULL, error);
    if (!layout) {
        g_prefix_error(error, "quantplan cannot encode the preset %s, nor replace it with --bpw: ",
                       command->name.text);
        return false;
    }
    double least = 8.0 * (double)budget_range(layout).least / (double)MAX(layout->weights, 1);
    bool is_larger = least > command->nominal_bits;
    ShortText bits = option_ratio_text(is_larger ? ceil(100 * least) / 100 : command->nominal_bits);
    plan_put(plan, OPTION_BPW, bits.text, ORIGIN_FLAG);
    g_autoptr(GPtrArray) words = manifest_command(plan);
    g_ptr_array_add(words, NULL);
    g_autofree char *instead = g_strjoinv(" ", (char **)words->pdata);
    return status_fail(
        error, "quantplan cannot encode the preset %s, of about %g bits per weight; %s is: %s",
        command->name.text, command->nominal_bits,
        is_larger ? "the smallest mix for this model" : "the best mix of that size", instead);
}

Plan *llama_command_plan(const LlamaCommand *command, GPtrArray *warnings, GError **error)
{
    g_autoptr(Plan) plan = plan_copy(command->plan);
    plan->is_drop_in = true;
    g_autoptr(Catalog) catalog = catalog_open(plan, NULL, error);
    if (catalog && command->keeps_split)
        keep_split(plan, catalog->model);
    LlamaEmulation self = {
        .command = command, .catalog = catalog, .plan = plan, .warnings = warnings};
    bool done = catalog && settle_imatrix(&self, error) &&
                (command->preset ? emulate(&self, error) : refuse_preset(&self, error));
    return done ? g_steal_pointer(&plan) : NULL;
}
