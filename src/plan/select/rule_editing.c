/* An edit is turned into rules by finding a few readable patterns for each set of tensors, so that
 * thirty of one role become one pattern.
 *
 * That is a greedy set cover. The first wanted tensor that is not yet matched is the seed. Of the
 * groups of names that start as the seed's does, the one with the most wanted tensors and none that
 * is not allowed becomes the next pattern. */
#include "plan/select/rule_editing.h"

#include <string.h>

typedef struct {
    const Catalog *catalog;
    const TensorTree *tree;
    bool *wanted;
    const bool *allowed;
    size_t seed; /* a wanted tensor that the next pattern must match */
} PatternSearch;

/* The first parts of the seed's name. Of the numbers in them, the one at `varied` is any of a set;
 * those before it are the seed's, and those after it are anything. */
typedef struct {
    unsigned parts;
    unsigned varied;
    size_t gain;      /* wanted tensors that it matches */
    GString *numbers; /* the set, as a part of a pattern */
} NameGroup;

static bool shares_parts(const TreeRole *a, const TreeRole *b, unsigned parts)
{
    for (unsigned i = 0; i < parts; i++)
        if (i >= b->part_count || g_strcmp0(a->parts[i], b->parts[i]) != 0)
            return false;
    return true;
}

static void write_numbers(GString *out, const int32_t *gains, unsigned count)
{
    unsigned members = 0;
    g_string_truncate(out, 0);
    for (unsigned first = 0; first < count; first++) {
        if (gains[first] <= 0)
            continue;
        unsigned last = first;
        while (last + 1 < count && gains[last + 1] > 0)
            last++;
        g_string_append_printf(out, "%s%u", members ? "," : "", first);
        if (last > first)
            g_string_append_printf(out, "%c%u", last > first + 1 ? '-' : ',', last);
        members += last - first + 1;
        first = last;
    }
    if (members > 1)
        g_string_append_c(g_string_prepend_c(out, '['), ']');
}

/* Replaces `best` if this group gains more. */
static void try_group(const PatternSearch *search, const bool *roles, unsigned parts,
                      unsigned varied, bool has_numbers, NameGroup *best)
{
    const TreePosition *places = search->tree->places, *seed = &places[search->seed];
    unsigned count = search->tree->largest_number + 1;
    /* For each value of the varied number: its wanted tensors, or -1 once one is not allowed. */
    g_autofree int32_t *gains = g_new0(int32_t, count);
    const int32_t *seed_gain = &gains[has_numbers ? seed->numbers[varied] : 0];
    bool any_barred = false;
    for (size_t i = 0; i < search->catalog->count && *seed_gain >= 0; i++) {
        bool member = roles[places[i].role];
        for (unsigned n = 0; n < varied; n++)
            member &= places[i].numbers[n] == seed->numbers[n];
        if (!member)
            continue;
        int32_t *gain = &gains[has_numbers ? places[i].numbers[varied] : 0];
        *gain = search->allowed[i] && *gain >= 0 ? *gain + search->wanted[i] : -1;
        any_barred |= *gain < 0;
    }

    size_t total = 0;
    for (unsigned number = 0; number < count; number++)
        total += (size_t)MAX(gains[number], 0);
    if (*seed_gain < 0 || total <= best->gain)
        return;
    *best = (NameGroup){parts, varied, total, best->numbers};
    if (any_barred)
        write_numbers(best->numbers, gains, count);
    else
        g_string_assign(best->numbers, "*");
}

static void find_group(const PatternSearch *search, const TreeRole *role, NameGroup *best)
{
    const TensorTree *tree = search->tree;
    g_autofree bool *roles = g_new0(bool, tree->roles->len);
    size_t previous = 0;
    unsigned numbers = 0;
    for (unsigned parts = 0; parts <= role->part_count; parts++) {
        bool ends_in_number = parts > 0 && !role->parts[parts - 1];
        size_t sharing = 0;
        for (guint other = 0; other < tree->roles->len; other++) {
            roles[other] = shares_parts(role, tensor_tree_role(tree, other), parts);
            sharing += roles[other];
        }
        numbers += ends_in_number;
        for (unsigned varied = 0; varied < MAX(numbers, 1); varied++)
            if (sharing != previous || (ends_in_number && varied + 1 == numbers))
                try_group(search, roles, parts, varied, numbers > 0, best);
        previous = sharing;
    }
}

/* A group goes by the source's names alone, from their start. A pattern also matches the target's
 * names, and anywhere in them, so it has to be checked. */
static bool is_safe(const PatternSearch *search, const char *pattern)
{
    g_autofree char *stripped = g_strstrip(g_strdup(pattern));
    if (!*pattern || !g_str_equal(stripped, pattern) || g_str_has_prefix(pattern, "re:"))
        return false;
    const Matches *matches = catalog_match(search->catalog, pattern);
    bool has_seed = false;
    for (size_t i = 0; i < matches->count; i++) {
        if (!search->allowed[matches->tensors[i]])
            return false;
        has_seed |= matches->tensors[i] == search->seed;
    }
    return has_seed;
}

/* The shortest ending of the group's parts that means the same; NULL if none does. */
static char *spell_group(const PatternSearch *search, const TreeRole *role, const NameGroup *group)
{
    if (group->parts == 0)
        return g_strdup("*");
    g_auto(GStrv) parts = g_new0(char *, group->parts + 1);
    unsigned latest_start = group->parts - 1;
    for (unsigned i = 0, number = 0; i < group->parts; i++) {
        if (role->parts[i]) {
            parts[i] = g_strdup(role->parts[i]);
            continue;
        }
        if (number < group->varied)
            parts[i] = g_strdup_printf("%u", search->tree->places[search->seed].numbers[number]);
        else
            parts[i] = g_strdup(number == group->varied ? group->numbers->str : "*");
        number++;
        /* A number means little without the word before it. */
        if (parts[i][0] != '*')
            latest_start = MIN(latest_start, i > 0 ? i - 1 : 0);
    }
    for (unsigned start = latest_start + 1; start-- > 0;) {
        if (start > 0 && (!role->parts[start] || g_str_equal(parts[start], "weight")))
            continue;
        g_autofree char *pattern = g_strjoinv(".", parts + start);
        if (is_safe(search, pattern))
            return g_steal_pointer(&pattern);
    }
    return NULL;
}

static char *next_pattern(const PatternSearch *search)
{
    const TreeRole *role = tensor_tree_role(search->tree, search->tree->places[search->seed].role);
    g_autoptr(GString) numbers = g_string_new(NULL);
    NameGroup best = {.numbers = numbers};
    find_group(search, role, &best);
    char *pattern = best.gain > 0 ? spell_group(search, role, &best) : NULL;
    if (pattern)
        return pattern;
    g_autofree char *escaped =
        g_regex_escape_string(search->catalog->tensors[search->seed].source_name, -1);
    return g_strconcat("re:^", escaped, "$", NULL);
}

/* New patterns that together match every wanted tensor, and only tensors that are allowed. Every
 * wanted tensor must be allowed. `wanted` is cleared on the way. */
static GPtrArray *infer_patterns(const Catalog *catalog, const TensorTree *tree, bool *wanted,
                                 const bool *allowed)
{
    GPtrArray *patterns = g_ptr_array_new_with_free_func(g_free);
    for (PatternSearch search = {catalog, tree, wanted, allowed, 0}; search.seed < catalog->count;
         search.seed++) {
        if (!wanted[search.seed])
            continue;
        char *pattern = next_pattern(&search);
        const Matches *matches = catalog_match(catalog, pattern);
        for (size_t i = 0; i < matches->count; i++)
            wanted[matches->tensors[i]] = false;
        g_ptr_array_add(patterns, pattern);
    }
    return patterns;
}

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
