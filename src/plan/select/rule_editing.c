#include "plan/select/rule_editing.h"

#include "plan/select/pattern_inference.h"

/* What a list of rules says of a tensor: nothing, that it is excluded, or a TypeId plus one. */
typedef uint8_t Verdict;
enum { NO_VERDICT, EXCLUDED };
#define VERDICT_COUNT ((Verdict)(TYPE_NAMED_COUNT + 1))

typedef struct {
    const Catalog *catalog;
    const TensorTree *tree;
    OptionId option;
    Verdict *goal; /* for each tensor */
} RuleEdit;

static Verdict verdict_of(const RuleEdit *edit, const char *rule)
{
    if (edit->option != OPTION_SET)
        return EXCLUDED;
    const Type *type = format_own_type(edit->catalog->export->format, rule_type(rule));
    return (Verdict)(type_index(type) + 1);
}

static const Matches *matches_of(const RuleEdit *edit, const char *rule)
{
    g_autofree char *pattern = edit->option == OPTION_SET ? rule_pattern(rule) : g_strdup(rule);
    return catalog_match(edit->catalog, pattern);
}

static bool is_fixed(const RuleEdit *edit, size_t tensor)
{
    return edit->catalog->tensors[tensor].fixed_type;
}

static void apply(const RuleEdit *edit, const char *rule, Verdict *verdicts)
{
    const Matches *matches = matches_of(edit, rule);
    Verdict verdict = verdict_of(edit, rule);
    for (size_t i = 0; i < matches->count; i++)
        if (!is_fixed(edit, matches->tensors[i]))
            verdicts[matches->tensors[i]] = verdict;
}

/* Whether the rule matches any tensor that it could change. */
static bool has_effect(const RuleEdit *edit, const char *rule)
{
    const Matches *matches = matches_of(edit, rule);
    for (size_t i = 0; i < matches->count; i++)
        if (!is_fixed(edit, matches->tensors[i]))
            return true;
    return false;
}

/* Later rules can overrule a rule, but none can take it back. */
static bool still_holds(const RuleEdit *edit, const char *rule)
{
    const Matches *matches = matches_of(edit, rule);
    Verdict verdict = verdict_of(edit, rule);
    bool is_wanted = false;
    for (size_t i = 0; i < matches->count; i++) {
        size_t tensor = matches->tensors[i];
        if (edit->goal[tensor] == NO_VERDICT && !is_fixed(edit, tensor))
            return false;
        is_wanted |= edit->goal[tensor] == verdict;
    }
    return is_wanted;
}

/* Adds the rules that take `verdicts` to the goal. The commonest verdict goes first, in broad
 * patterns, and rarer ones follow as its exceptions. */
static void add_missing_rules(const RuleEdit *edit, Plan *plan, Verdict *verdicts)
{
    size_t count = edit->catalog->count, pending[VERDICT_COUNT] = {0};
    for (size_t i = 0; i < count; i++)
        pending[edit->goal[i]]++;
    pending[NO_VERDICT] = 0;

    g_autofree bool *wanted = g_new(bool, count);
    g_autofree bool *allowed = g_new(bool, count);
    for (;;) {
        Verdict next = NO_VERDICT;
        for (Verdict verdict = 0; verdict < VERDICT_COUNT; verdict++)
            if (pending[verdict] > pending[next])
                next = verdict;
        if (next == NO_VERDICT)
            return;
        for (size_t i = 0; i < count; i++) {
            wanted[i] = edit->goal[i] == next && verdicts[i] != next;
            allowed[i] = is_fixed(edit, i) || pending[edit->goal[i]] > 0;
        }
        pending[next] = 0;

        g_autoptr(GPtrArray) patterns = infer_patterns(edit->catalog, edit->tree, wanted, allowed);
        for (guint i = 0; i < patterns->len; i++) {
            g_autofree char *rule =
                edit->option == OPTION_SET
                    ? g_strconcat(patterns->pdata[i], "=", type_get(next - 1)->name, NULL)
                    : g_strdup(patterns->pdata[i]);
            plan_put(plan, edit->option, rule, ORIGIN_PLANNER);
            apply(edit, rule, verdicts);
        }
    }
}

/* A plan that holds only the rewritten list. Rules that change nothing always stay: they may be
 * meant for another model. */
static Plan *rewrite(const RuleEdit *edit, const Plan *old, bool keep_users_rules)
{
    Plan *plan = plan_new();
    g_autofree Verdict *verdicts = g_new0(Verdict, edit->catalog->count);
    for (size_t i = 0; i < plan_count(old, edit->option); i++) {
        const PlanValue *rule = plan_value(old, edit->option, i);
        if (!has_effect(edit, rule->text) ||
            (keep_users_rules && !g_str_equal(rule->origin, ORIGIN_PLANNER) &&
             still_holds(edit, rule->text))) {
            plan_put(plan, edit->option, rule->text, rule->origin);
            apply(edit, rule->text, verdicts);
        }
    }
    add_missing_rules(edit, plan, verdicts);
    return plan;
}

static void edit_rules(Plan *plan, RuleEdit *edit, const bool *selected, Verdict verdict)
{
    OptionId option = edit->option;
    g_autofree Verdict *goal = g_new0(Verdict, edit->catalog->count);
    edit->goal = goal;
    bool has_users_rules = false, changes = false;
    for (size_t i = 0; i < plan_count(plan, option); i++) {
        apply(edit, plan_value(plan, option, i)->text, goal);
        has_users_rules |= !g_str_equal(plan_value(plan, option, i)->origin, ORIGIN_PLANNER);
    }
    g_autofree bool *visited = g_new0(bool, edit->catalog->count);
    for (size_t i = 0; i < edit->catalog->count; i++) {
        if (!selected[i] || visited[i] || is_fixed(edit, i))
            continue;
        FOR_FUSED (member, edit->catalog, i) {
            visited[member] = true;
            changes |= goal[member] != verdict;
            goal[member] = verdict;
        }
    }
    if (!changes)
        return;

    g_autoptr(Plan) fresh = rewrite(edit, plan, false);
    g_autoptr(Plan) kept = has_users_rules ? rewrite(edit, plan, true) : NULL;
    plan_unset(plan, option);
    plan_override(plan,
                  kept && plan_count(kept, option) <= plan_count(fresh, option) ? kept : fresh);
}

void rules_exclude(Plan *plan, const Catalog *catalog, const TensorTree *tree, const bool *selected,
                   bool excluded)
{
    edit_rules(plan, &(RuleEdit){catalog, tree, OPTION_EXCLUDE, NULL}, selected,
               excluded ? EXCLUDED : NO_VERDICT);
}

void rules_set_type(Plan *plan, const Catalog *catalog, const TensorTree *tree,
                    const bool *selected, const Type *type)
{
    edit_rules(plan, &(RuleEdit){catalog, tree, OPTION_SET, NULL}, selected,
               type ? (Verdict)(type_index(type) + 1) : NO_VERDICT);
}
