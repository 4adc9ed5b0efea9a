#include "daemon/compile/host_lines.h"

#include <arpa/inet.h>
#include <string.h>

#define BLANKS " \t"
#define PATTERNS "allowed: example.com, *.example.com, .example.com"

struct host_line {
    struct name_table *names;
    struct zone_file *zone;
    char *text;
    bool indented;
};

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

// `wildcard` is what "*.name" covers.
static bool add_pattern(struct name_table *names, char *pattern, enum name_cover wildcard) {
    if (skip(&pattern, "*."))
        return name_table_add(names, pattern, wildcard, RANK_LISTED);
    enum name_cover cover = skip(&pattern, ".") ? COVERS_BOTH : COVERS_ITSELF;
    return name_table_add(names, pattern, cover, RANK_LISTED);
}

const char *host_pattern_read(struct name_table *names, char *pattern) {
    bool valid = skip(&pattern, "||")
                     ? cut(pattern, "^") && name_table_add(names, pattern, COVERS_BOTH, RANK_LISTED)
                     : add_pattern(names, pattern, COVERS_BELOW);
    return valid ? NULL : PATTERNS " or an address";
}

// In published lists, *.example.com is meant to cover example.com too.
static const char *read_pattern(const struct host_line *line) {
    return add_pattern(line->names, line->text, COVERS_BOTH) ? NULL
                                                             : PATTERNS
               ", or a line of a hosts, Adblock, dnsmasq, unbound or RPZ file";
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

static const char *read_hosts_entry(const struct host_line *line) {
    char *rest = line->text + strcspn(line->text, BLANKS);
    rest[strcspn(rest, "#")] = '\0';
    for (char *name; (name = strtok_r(NULL, BLANKS, &rest));)
        if (!is_local_name(name) && !add_pattern(line->names, name, COVERS_BOTH))
            return "a hosts file has an address, and then names";
    return NULL;
}

static bool is_adblock_rule(const char *text) {
    return text[0] == '|' || strncmp(text, "@@", 2) == 0 || strchr(text, '^');
}

// Returns false for a modifier that makes the rule apply only to some requests.
static bool read_adblock_modifiers(char *modifiers, bool *important) {
    for (char *modifier; (modifier = strsep(&modifiers, ","));) {
        if (strcmp(modifier, "important") == 0)
            *important = true;
        else if (strcmp(modifier, "all") != 0)
            return false;
    }
    return true;
}

// What the anchor at the start of a rule makes it cover, or 0 if it may start within a label.
static u32 read_adblock_anchor(char **rule) {
    if (skip(rule, "||*.") || skip(rule, "||.") || skip(rule, "*.") || skip(rule, "."))
        return COVERS_BELOW;
    if (skip(rule, "||"))
        return COVERS_BOTH;
    return skip(rule, "|") || skip(rule, "://") ? COVERS_ITSELF : 0;
}

static const char *read_adblock_rule(const struct host_line *line) {
    static const enum name_rank ranks[2][2] = {{RANK_LISTED, RANK_IMPORTANT},
                                               {RANK_EXCEPTION, RANK_IMPORTANT_EXCEPTION}};
    char *modifiers = line->text;
    char *rule = strsep(&modifiers, "$");
    bool exception = skip(&rule, "@@");
    bool important = false;
    if (!read_adblock_modifiers(modifiers, &important))
        return "of Adblock's modifiers, only $important and $all apply to every request for a host";
    u32 cover = read_adblock_anchor(&rule);
    bool ends_with_host = cut(rule, "^|") || cut(rule, "^") || cut(rule, "|");
    if (cover && ends_with_host &&
        name_table_add(line->names, rule, cover, ranks[exception][important]))
        return NULL;
    return "an Adblock rule must name a whole host, as ||example.com^ does";
}

static bool is_dnsmasq_option(const char *text) {
    return starts_with_any(text, WORDS("address=", "local=", "server="));
}

// "option=/name/name/target". `address` blocks the names, whatever its target. `local` and `server`
// block them only without a target; with one, the names resolve as usual.
static const char *read_dnsmasq_option(const struct host_line *line) {
    const char *refusal = "a dnsmasq option must name hosts, as address=/example.com/ does";
    char *names = strchr(line->text, '=') + 1;
    if (!skip(&names, "/") || !strchr(names, '/'))
        return refusal;
    char *target = strrchr(names, '/');
    *target++ = '\0';
    bool blocks = strncasecmp(line->text, "address", strlen("address")) == 0 ||
                  word_index(target, WORDS("", "0.0.0.0", "::")) >= 0;
    for (char *name; (name = strsep(&names, "/"));) {
        enum name_cover cover = skip(&name, "*.") ? COVERS_BELOW : COVERS_BOTH;
        skip(&name, ".");
        if (!name_table_add(line->names, name, cover, blocks ? RANK_LISTED : RANK_PASSED))
            return refusal;
    }
    return NULL;
}

// "server:80" is a host with a port.
static bool is_unbound_option(const char *text) {
    return strcmp(text, "server:") == 0 ||
           starts_with_any(text, WORDS("server: ", "local-zone:", "local-data:"));
}

// Returns 0 for a type that neither blocks the whole zone nor lets it resolve.
static u32 rank_of_unbound_zone(const char *type) {
    if (word_index(type, WORDS("always_nxdomain", "always_null", "always_refuse", "always_nodata",
                               "always_deny", "deny", "refuse", "static", "redirect", "inform_deny",
                               "inform_redirect")) >= 0)
        return RANK_LISTED;
    return word_index(type, WORDS("transparent", "typetransparent", "always_transparent", "inform",
                                  "nodefault", "noview")) >= 0
               ? RANK_PASSED
               : 0;
}

static const char *read_unbound_option(const struct host_line *line) {
    const char *separators = BLANKS "\"'";
    char *rest = line->text;
    skip(&rest, "server:");
    rest += strspn(rest, BLANKS);
    if (!*rest)
        return NULL;
    bool is_zone = skip(&rest, "local-zone:");
    bool is_data = !is_zone && skip(&rest, "local-data:");
    char *name = strtok_r(NULL, separators, &rest);
    char *type = strtok_r(NULL, separators, &rest);
    if (type && is_data && name_table_add(line->names, name, COVERS_ITSELF, RANK_LISTED))
        return NULL;
    u32 rank =
        type && is_zone && !strtok_r(NULL, separators, &rest) ? rank_of_unbound_zone(type) : 0;
    if (rank && name_table_add(line->names, name, COVERS_BOTH, rank))
        return NULL;
    return "unbound's local-zone needs a name and a type such as always_nxdomain or transparent, "
           "and local-data a record";
}

static const char *read_zone_line(const struct host_line *line) {
    return zone_line_read(line->zone, line->names, line->text, line->indented);
}

// The first form that a line has decides how it is read. Any other line is a pattern.
static const struct line_form {
    bool (*fits)(const char *text);
    const char *(*read)(const struct host_line *line);
} line_forms[] = {
    {.fits = is_hosts_entry, .read = read_hosts_entry},       // 0.0.0.0 example.com
    {.fits = is_dnsmasq_option, .read = read_dnsmasq_option}, // address=/example.com/#
    {.fits = is_unbound_option, .read = read_unbound_option}, // local-zone: "example.com" refuse
    {.fits = is_zone_line, .read = read_zone_line},           // example.com CNAME .
    {.fits = is_adblock_rule, .read = read_adblock_rule},     // ||example.com^
};

// ';' starts a comment at the start or after a blank, as in a zone file.
static void cut_comment(char *text) {
    char *end = strchr(text, ';');
    if (!end || (end > text && !strchr(BLANKS, end[-1])))
        return;
    while (end > text && strchr(BLANKS, end[-1]))
        end--;
    *end = '\0';
}

const char *host_line_read(struct name_table *names, struct zone_file *zone, char *text,
                           bool indented) {
    struct host_line line = {.names = names, .zone = zone, .text = text, .indented = indented};
    if (zone->open_parentheses)
        return read_zone_line(&line);
    cut_comment(text);
    if (!*text)
        return NULL;
    for (size_t i = 0; i < COUNT_OF(line_forms); i++)
        if (line_forms[i].fits(text))
            return line_forms[i].read(&line);
    return read_pattern(&line);
}
