#include "daemon/compile/host_names.h"

#include <arpa/inet.h>
#include <string.h>

#include "daemon/compile/zone_file.h"
#include "daemon/config/list_file.h"
#include "kernels/search/name_set.h"

#define BLANKS " \t"
#define PATTERNS "allowed: example.com, *.example.com, .example.com"

// If the text starts with `start`, moves past that.
static bool skip(char **text, const char *start) {
    bool found = strncmp(*text, start, strlen(start)) == 0;
    *text += found ? strlen(start) : 0;
    return found;
}

// If the text ends with `end`, cuts that off.
static bool cut(char *text, const char *end) {
    size_t length = strlen(text);
    bool found = length >= strlen(end) && strcmp(text + length - strlen(end), end) == 0;
    if (found)
        text[length - strlen(end)] = '\0';
    return found;
}

// Moves past the pattern's start. `wildcard` is what "*.name" covers.
static enum name_cover read_cover(char **pattern, enum name_cover wildcard) {
    if (skip(pattern, "*."))
        return wildcard;
    return skip(pattern, ".") ? COVERS_BOTH : COVERS_ITSELF;
}

static bool add_pattern(struct name_table *names, char *pattern, enum name_cover wildcard) {
    enum name_cover cover = read_cover(&pattern, wildcard);
    return name_table_add(names, pattern, cover, RANK_LISTED);
}

bool host_pattern_parse(const char *text, char *host, enum name_cover *cover, struct error *error) {
    char copy[4 * MAX_HOST_BYTES];
    char *pattern = copy;
    bool fits = (size_t)snprintf(copy, sizeof copy, "%s", text) < sizeof copy;
    *cover = read_cover(&pattern, COVERS_BELOW);
    return (fits && host_spell(pattern, *cover, host)) ||
           fail(error, "%s is not a host pattern; " PATTERNS " or an address", quoted(text).text);
}

// Each read_ function adds what its text says to `names`, and changes the text. It returns NULL, or
// else the reason for refusing the text. Some of the text's names may have been added by then.

// A pattern in the spec itself.
static const char *read_pattern(struct name_table *names, char *pattern) {
    bool valid = skip(&pattern, "||")
                     ? cut(pattern, "^") && name_table_add(names, pattern, COVERS_BOTH, RANK_LISTED)
                     : add_pattern(names, pattern, COVERS_BELOW);
    return valid ? NULL : PATTERNS " or an address";
}

// The names that a hosts file gives to the machine itself.
static bool is_local_name(const char *name) {
    return word_index(name, WORDS("localhost", "localhost.localdomain", "local", "broadcasthost",
                                  "localhost4", "localhost4.localdomain4", "localhost6",
                                  "localhost6.localdomain6", "ip6-localhost", "ip6-loopback",
                                  "ip6-localnet", "ip6-mcastprefix", "ip6-allnodes",
                                  "ip6-allrouters", "ip6-allhosts", "0.0.0.0")) >= 0;
}

// The address may carry a zone. An RPZ record for an address starts alike, but ends in a lone dot.
static bool is_hosts_entry(const char *text) {
    char address[INET6_ADDRSTRLEN] = "";
    struct in6_addr unused;
    size_t length = strcspn(text, BLANKS "%");
    if (length >= sizeof address || !strpbrk(text, BLANKS) ||
        strcmp(text + strlen(text) - 2, " .") == 0)
        return false;
    memcpy(address, text, length);
    return inet_pton(strchr(address, ':') ? AF_INET6 : AF_INET, address, &unused) == 1;
}

static const char *read_hosts_entry(struct name_table *names, char *text) {
    char *rest = text + strcspn(text, BLANKS);
    rest[strcspn(rest, "#")] = '\0';
    for (char *name; (name = strtok_r(NULL, BLANKS, &rest));)
        if (!is_local_name(name) && !add_pattern(names, name, COVERS_BOTH))
            return "a hosts file has an address, and then names";
    return NULL;
}

// What the anchor at the start of a rule makes it cover, or 0 if it may start within a label.
static u32 read_adblock_anchor(char **rule) {
    if (skip(rule, "||*.") || skip(rule, "||.") || skip(rule, "*.") || skip(rule, "."))
        return COVERS_BELOW;
    if (skip(rule, "||"))
        return COVERS_BOTH;
    return skip(rule, "|") || skip(rule, "://") ? COVERS_ITSELF : 0;
}

static const char *read_adblock_rule(struct name_table *names, char *text) {
    static const enum name_rank ranks[2][2] = {{RANK_LISTED, RANK_IMPORTANT},
                                               {RANK_EXCEPTION, RANK_IMPORTANT_EXCEPTION}};
    char *rule = strsep(&text, "$");
    bool exception = skip(&rule, "@@");
    bool important = false;
    for (char *modifier; (modifier = strsep(&text, ","));) {
        if (strcmp(modifier, "important") == 0)
            important = true;
        else if (strcmp(modifier, "all") != 0)
            return "of Adblock's modifiers, only $important and $all apply to every request for a "
                   "host";
    }
    u32 cover = read_adblock_anchor(&rule);
    bool ends_with_host = cut(rule, "^|") || cut(rule, "^") || cut(rule, "|");
    if (cover && ends_with_host && name_table_add(names, rule, cover, ranks[exception][important]))
        return NULL;
    return "an Adblock rule must name a whole host, as ||example.com^ does";
}

// "option=/name/name/target". `address` blocks the names, whatever its target. `local` and `server`
// block them only without a target; with one, the names resolve as usual.
static const char *read_dnsmasq_option(struct name_table *names, char *text) {
    const char *refusal = "a dnsmasq option must name hosts, as address=/example.com/ does";
    char *list = strchr(text, '=') + 1;
    if (!skip(&list, "/") || !strchr(list, '/'))
        return refusal;
    char *target = strrchr(list, '/');
    *target++ = '\0';
    bool blocks = strncasecmp(text, "address", strlen("address")) == 0 ||
                  word_index(target, WORDS("", "0.0.0.0", "::")) >= 0;
    for (char *name; (name = strsep(&list, "/"));) {
        enum name_cover cover = skip(&name, "*.") ? COVERS_BELOW : COVERS_BOTH;
        skip(&name, ".");
        if (!name_table_add(names, name, cover, blocks ? RANK_LISTED : RANK_PASSED))
            return refusal;
    }
    return NULL;
}

// "server:80" is a host with a port.
static bool is_unbound_option(const char *text) {
    return strcmp(text, "server:") == 0 ||
           starts_with_any(text, WORDS("server: ", "local-zone:", "local-data:"));
}

// The types of unbound's zones that block the whole zone, and those that let it resolve.
static const char *const *const blocking_zones =
    WORDS("always_nxdomain", "always_null", "always_refuse", "always_nodata", "always_deny", "deny",
          "refuse", "static", "redirect", "inform_deny", "inform_redirect");
static const char *const *const passing_zones =
    WORDS("transparent", "typetransparent", "always_transparent", "inform", "nodefault", "noview");

static const char *read_unbound_option(struct name_table *names, char *rest) {
    const char *separators = BLANKS "\"'";
    skip(&rest, "server:");
    rest += strspn(rest, BLANKS);
    if (!*rest)
        return NULL;
    bool is_zone = skip(&rest, "local-zone:");
    bool is_data = !is_zone && skip(&rest, "local-data:");
    char *name = strtok_r(NULL, separators, &rest);
    char *type = strtok_r(NULL, separators, &rest);
    if (type && is_data && name_table_add(names, name, COVERS_ITSELF, RANK_LISTED))
        return NULL;
    bool blocks = type && word_index(type, blocking_zones) >= 0;
    bool passes = type && word_index(type, passing_zones) >= 0;
    if (is_zone && (blocks || passes) && !strtok_r(NULL, separators, &rest) &&
        name_table_add(names, name, COVERS_BOTH, blocks ? RANK_LISTED : RANK_PASSED))
        return NULL;
    return "unbound's local-zone needs a name and a type such as always_nxdomain or transparent, "
           "and local-data a record";
}

// ';' starts a comment at the start or after a blank, as in a zone file.
static void cut_comment(char *text) {
    char *end = strchr(text, ';');
    if (!end || (end > text && !strchr(BLANKS, end[-1])))
        return;
    while (end > text && strchr(BLANKS, end[-1]))
        end--;
    *end = '\0';
}

// The first form that a line has decides how it is read. `zone` carries what the earlier lines of
// the file have set.
static const char *read_line(struct name_table *names, struct zone_file *zone, char *text,
                             bool indented) {
    if (zone->open_parentheses)
        return zone_line_read(zone, names, text, indented);
    cut_comment(text);
    if (is_hosts_entry(text))
        return read_hosts_entry(names, text);
    if (starts_with_any(text, WORDS("address=", "local=", "server=")))
        return read_dnsmasq_option(names, text);
    if (is_unbound_option(text))
        return read_unbound_option(names, text);
    if (is_zone_line(text))
        return zone_line_read(zone, names, text, indented);
    if (text[0] == '|' || strncmp(text, "@@", 2) == 0 || strchr(text, '^'))
        return read_adblock_rule(names, text);
    // In published lists, *.example.com is meant to cover example.com too.
    if (!*text || add_pattern(names, text, COVERS_BOTH))
        return NULL;
    return PATTERNS ", or a line of a hosts, Adblock, dnsmasq, unbound or RPZ file";
}

static bool has_port(const char *pattern) {
    const char *colon = strrchr(pattern, ':');
    return colon && colon > pattern && (colon[-1] == ']' || colon == strchr(pattern, ':'));
}

struct hosts {
    struct name_table names;
    struct zone_file zone;
    struct place record_start; // of the zone's last record
    struct vector copy;        // of the value that is being read
    u32 sets;
};

static void take_host(struct reader *reader, const struct node *value, void *context) {
    struct hosts *hosts = context;
    struct name_table *names = &hosts->names;
    struct text text = text_trim(text_of((const u8 *)value->text, strlen(value->text)));
    hosts->copy.length = 0;
    char *copy = memcpy(vector_extend(&hosts->copy, text.length + 1UL), text.bytes, text.length);
    if (!hosts->zone.open_parentheses)
        hosts->record_start = value->place;

    size_t first = name_table_count(names);
    const char *refusal = value->from_list_file
                              ? read_line(names, &hosts->zone, copy, value->place.column > 1)
                              : read_pattern(names, copy);
    if (refusal) {
        name_table_truncate(names, first); // a line counts whole or not at all
        reader_fail(reader, value->place, "%s is not a host pattern; %s", quoted(value->text).text,
                    refusal);
    } else if (!value->from_list_file && has_port(value->text)) {
        reader_warn(reader, value->place,
                    "%s matches that host on every port; for one port, give the rule 'dst_port'",
                    quoted(value->text).text);
    }
    reader->values_in_line = name_table_count_listed(names, first);
    if (!value->from_list_file)
        name_table_end_group(names, false);
}

static void take_set(struct reader *reader, const struct node *reference, void *context) {
    struct hosts *hosts = context;
    hosts->sets |= read_set_reference(reader, hosts->names.builder->spec, reference, SET_OF_HOSTS);
}

static void end_file(struct reader *reader, const struct list_file *file, void *context) {
    struct hosts *hosts = context;
    if (hosts->zone.open_parentheses)
        reader_fail(reader, hosts->record_start, "the '(' of this record is never closed");
    if (!file->entries && name_table_count(&hosts->names) > hosts->names.group_start)
        reader_warn(reader, file->name->place,
                    "%s has only exceptions, which apply to the entries of their own file alone",
                    quoted(file->path).text);
    name_table_end_group(&hosts->names, file->subdomains);
    hosts->zone = (struct zone_file){0};
}

// One blocklist usually serves both http_filter and tls_filter.
struct name_set host_names_compile(struct builder *builder, const struct node *node,
                                   const char *key) {
    enum { MIN_SLOTS_TO_SHARE = 4096 }; // so that many small lists make no long search
    const struct name_set *earlier = builder->name_sets.data;
    const struct node *file = list_file_alone(node);
    for (size_t i = 0; file && i < VECTOR_COUNT(&builder->name_sets, struct name_set); i++)
        if (list_file_compare(earlier[i].file, file) == 0)
            return earlier[i];

    struct value_syntax syntax = {
        .kind = VALUES_HOSTS, .take = take_host, .end_file = end_file, .take_set = take_set};
    struct hosts hosts = {.names = {.builder = builder}};
    const char *summary = read_values_as(builder->reader, node, key, &syntax, &hosts);
    vector_free(&hosts.copy);
    if (hosts.sets)
        builder_add(builder, &(u64){hosts.sets}, sizeof(u64));
    struct name_set set = {
        .file = file, .summary = summary, .slots = name_table_build(&hosts.names)};
    set.slots.count |= hosts.sets ? NAME_SET_HAS_SETS : 0;
    if (file && set.slots.count >= MIN_SLOTS_TO_SHARE)
        vector_append(&builder->name_sets, &set, sizeof set);
    return set;
}
