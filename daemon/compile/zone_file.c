#include "daemon/compile/zone_file.h"

#include <string.h>

#include "kernels/util/text.h"

#define SEPARATORS " \t()"

// A record is "[owner] [TTL] [class] type data", with the TTL and the class in either order.
enum { MAX_WORDS = 5 };

// Cuts the line into its first words. Those that it lacks are NULL.
static void split(char *line, char *words[MAX_WORDS]) {
    for (u32 i = 0; i < MAX_WORDS; i++)
        words[i] = strtok_r(NULL, SEPARATORS, &line);
}

static bool is_any(const char *word, const char *const *choices) {
    return word && word_index(word, choices) >= 0;
}

static bool is_absolute(const char *name) {
    return name[strlen(name) - 1] == '.';
}

// Records that maintain the zone itself, and state no policy.
#define MAINTENANCE_TYPES "SOA", "NS", "DNSKEY", "RRSIG", "NSEC", "NSEC3", "NSEC3PARAM", "ZONEMD"

static bool is_ttl(const char *word) {
    return word && byte_is_digit(*word) && !word[strspn(word, "0123456789smhdwSMHDW")];
}

// The index of the type, if what follows the owner starts at `index`, or else -1.
static int find_type(char *const *words, int index) {
    for (int end = index + 2;
         index < end && (is_ttl(words[index]) || is_any(words[index], WORDS("IN")));)
        index++;
    // Without a look at the data, "not a host" would be a record.
    const char *data = words[index + 1];
    bool is_type =
        data && (is_any(words[index], WORDS("CNAME", "AAAA", "TXT", "MX", MAINTENANCE_TYPES)) ||
                 (is_any(words[index], WORDS("A")) && byte_is_digit(*data)));
    return is_type ? index : -1;
}

bool is_zone_line(const char *line) {
    if (!strpbrk(line, " \t"))
        return false;
    struct vector copy = {0};
    char *words[MAX_WORDS];
    vector_append(&copy, line, strlen(line) + 1);
    split(copy.data, words);
    bool found = is_any(words[0], WORDS("$TTL", "$ORIGIN", "$INCLUDE", "$GENERATE")) ||
                 find_type(words, 0) >= 0 || find_type(words, 1) >= 0;
    vector_free(&copy);
    return found;
}

// Cuts off a comment, and counts the parentheses before it.
static void scan(struct zone_file *zone, char *line) {
    bool quoted = false;
    for (; *line && (quoted || *line != ';'); line++) {
        quoted ^= *line == '"';
        zone->open_parentheses += !quoted && *line == '(';
        zone->open_parentheses -= !quoted && *line == ')' && zone->open_parentheses;
        line += line[0] == '\\' && line[1];
    }
    *line = '\0';
}

// A name that is cut to fit is far too long to be a host, so it is refused later.
static struct zone_name full_name(const struct zone_file *zone, const char *word) {
    struct zone_name name;
    if (strcmp(word, "@") == 0)
        return zone->origin;
    const char *origin = is_absolute(word) ? "" : zone->origin.text;
    if (snprintf(name.text, sizeof name.text, "%.*s%s%s", (int)strlen(word) - is_absolute(word),
                 word, *origin ? "." : "", origin) < 0)
        name.text[0] = '\0';
    return name;
}

// Cuts the zone's own name off the end. Returns false if the name lies outside the zone.
static bool cut_apex(char *name, const char *apex) {
    size_t length = strlen(name);
    if (!*apex)
        return true;
    if (length < strlen(apex) || strcasecmp(name + length - strlen(apex), apex) != 0)
        return false;
    length -= strlen(apex);
    if (length && name[length - 1] != '.')
        return false;
    name[length ? length - 1 : 0] = '\0';
    return true;
}

static const char *read_directive(struct zone_file *zone, char *const *words) {
    if (is_any(words[0], WORDS("$TTL")))
        return NULL;
    if (!is_any(words[0], WORDS("$ORIGIN")) || !words[1])
        return "of a zone file's directives, only $TTL and $ORIGIN are read";
    zone->origin = full_name(zone, words[1]);
    if (!zone->apex.text[0] && is_absolute(words[1]))
        zone->apex = zone->origin;
    return NULL;
}

// An older way to write rpz-passthru is a CNAME to the name itself. rpz-tcp-only has the client ask
// again, and then answers as usual.
static bool passes(const char *target, const char *name) {
    return is_any(target,
                  WORDS("rpz-passthru.", "rpz-passthru", "rpz-tcp-only.", "rpz-tcp-only")) ||
           (strncasecmp(target, name, strlen(name)) == 0 &&
            strcmp(target + strlen(name), ".") == 0);
}

static const char *read_policy(const struct zone_file *zone, struct name_table *names,
                               const char *type, const char *data) {
    struct zone_name trigger = zone->owner;
    char *name = trigger.text;
    if (!cut_apex(name, zone->apex.text))
        return "its name lies outside the zone";
    if (!*name)
        return NULL; // a record of the zone itself
    const char *last_label = strrchr(name, '.');
    if (last_label && strncasecmp(last_label, ".rpz-", strlen(".rpz-")) == 0)
        return "this RPZ record is about an address or a name server, and not about a host";
    enum name_rank rank =
        is_any(type, WORDS("CNAME")) && passes(data, name) ? RANK_PASSED : RANK_LISTED;
    bool wildcard = strncmp(name, "*.", 2) == 0;
    if (name_table_add(names, name + (wildcard ? 2 : 0), wildcard ? COVERS_BELOW : COVERS_ITSELF,
                       rank))
        return NULL;
    return "an RPZ record must be for example.com or *.example.com";
}

const char *zone_line_read(struct zone_file *zone, struct name_table *names, char *line,
                           bool indented) {
    bool continues = zone->open_parentheses;
    scan(zone, line);
    if (continues)
        return NULL;
    char *words[MAX_WORDS];
    split(line, words);
    if (line[0] == '$')
        return read_directive(zone, words);

    // A record without an owner is indented, but lists are not always written so strictly.
    int after_owner = find_type(words, 1);
    int without_owner = find_type(words, 0);
    bool has_owner = after_owner >= 0 && (!indented || without_owner < 0);
    int type = has_owner ? after_owner : without_owner;
    if (type < 0)
        return "a record needs a type and data, as in example.com CNAME .";
    if (has_owner)
        zone->owner = full_name(zone, words[0]);
    if (is_any(words[type], WORDS("SOA")) && has_owner)
        zone->apex = zone->owner;
    if (is_any(words[type], WORDS(MAINTENANCE_TYPES)))
        return NULL;
    // The owner's last labels may be the zone's own name, which then only the name server knows.
    if (has_owner && !zone->apex.text[0] && is_absolute(words[0]) &&
        strcasestr(zone->owner.text, ".rpz"))
        return "the file does not give the zone's name; start it with $ORIGIN and that name";
    return read_policy(zone, names, words[type], words[type + 1]);
}
