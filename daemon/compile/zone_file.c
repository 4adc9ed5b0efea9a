#include "daemon/compile/zone_file.h"

#include <stdio.h>
#include <string.h>

#include "kernels/util/text.h"

#define SEPARATORS " \t()"

// A record is "[owner] [TTL] [class] type data", with the TTL and the class in either order.
enum { MAX_WORDS = 5 };

struct words {
    const char *start[MAX_WORDS + 1]; // and then NULL
    size_t length[MAX_WORDS];
};

static struct words split(const char *line) {
    struct words words = {0};
    for (u32 i = 0; i < MAX_WORDS && *(line += strspn(line, SEPARATORS)); i++) {
        words.start[i] = line;
        words.length[i] = strcspn(line, SEPARATORS);
        line += words.length[i];
    }
    return words;
}

static bool word_is_any(const struct words *words, u32 index, const char *const *choices) {
    for (; words->start[index] && *choices; choices++)
        if (strlen(*choices) == words->length[index] &&
            strncasecmp(*choices, words->start[index], words->length[index]) == 0)
            return true;
    return false;
}

// Records that maintain the zone itself, and state no policy.
static bool is_maintenance_type(const struct words *words, u32 index) {
    return word_is_any(
        words, index,
        WORDS("SOA", "NS", "DNSKEY", "RRSIG", "NSEC", "NSEC3", "NSEC3PARAM", "ZONEMD"));
}

static bool is_ttl(const struct words *words, u32 index) {
    const char *word = words->start[index];
    return word && byte_is_digit(*word) &&
           strspn(word, "0123456789smhdwSMHDW") == words->length[index];
}

// The index of the type, if what follows the owner starts at `index`, or else -1.
static int find_type(const struct words *words, u32 index) {
    for (u32 end = index + 2;
         index < end && (is_ttl(words, index) || word_is_any(words, index, WORDS("IN")));)
        index++;
    if (!words->start[index] || !words->start[index + 1])
        return -1;
    // Without a look at the data, "not a host" would be a record.
    const char *data = words->start[index + 1];
    bool is_type = word_is_any(words, index, WORDS("CNAME", "AAAA", "TXT", "MX")) ||
                   (word_is_any(words, index, WORDS("A")) && byte_is_digit(*data)) ||
                   is_maintenance_type(words, index);
    return is_type ? (int)index : -1;
}

bool is_zone_line(const char *line) {
    if (!strpbrk(line, " \t"))
        return false;
    struct words words = split(line);
    return word_is_any(&words, 0, WORDS("$TTL", "$ORIGIN", "$INCLUDE", "$GENERATE")) ||
           find_type(&words, 0) >= 0 || find_type(&words, 1) >= 0;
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
static struct zone_name full_name(const struct zone_file *zone, const char *word, size_t length) {
    struct zone_name name;
    if (length == 1 && *word == '@')
        return zone->origin;
    bool absolute = word[length - 1] == '.';
    const char *origin = absolute ? "" : zone->origin.text;
    if (snprintf(name.text, sizeof name.text, "%.*s%s%s", (int)(length - absolute), word,
                 *origin ? "." : "", origin) < 0)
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

static const char *read_directive(struct zone_file *zone, const struct words *words) {
    if (word_is_any(words, 0, WORDS("$TTL")))
        return NULL;
    if (!word_is_any(words, 0, WORDS("$ORIGIN")) || !words->start[1])
        return "of a zone file's directives, only $TTL and $ORIGIN are read";
    zone->origin = full_name(zone, words->start[1], words->length[1]);
    if (!zone->apex.text[0] && words->start[1][words->length[1] - 1] == '.')
        zone->apex = zone->origin;
    return NULL;
}

// An older way to write rpz-passthru is a CNAME to the name itself. rpz-tcp-only has the client ask
// again, and then answers as usual.
static bool passes(const struct words *words, u32 type, const char *name) {
    const char *target = words->start[type + 1];
    size_t length = words->length[type + 1];
    return word_is_any(words, type, WORDS("CNAME")) &&
           (word_is_any(words, type + 1,
                        WORDS("rpz-passthru.", "rpz-passthru", "rpz-tcp-only.", "rpz-tcp-only")) ||
            (length == strlen(name) + 1 && target[length - 1] == '.' &&
             strncasecmp(target, name, length - 1) == 0));
}

static const char *read_policy(const struct zone_file *zone, struct name_table *names,
                               const struct words *words, u32 type) {
    struct zone_name trigger = zone->owner;
    char *name = trigger.text;
    if (!cut_apex(name, zone->apex.text))
        return "its name lies outside the zone";
    if (!*name)
        return NULL; // a record of the zone itself
    const char *last_label = strrchr(name, '.');
    if (last_label && strncasecmp(last_label, ".rpz-", strlen(".rpz-")) == 0)
        return "this RPZ record is about an address or a name server, and not about a host";
    enum name_rank rank = passes(words, type, name) ? RANK_PASSED : RANK_LISTED;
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
    struct words words = split(line);
    if (line[0] == '$')
        return read_directive(zone, &words);

    // A record without an owner is indented, but lists are not always written so strictly.
    int after_owner = find_type(&words, 1);
    int without_owner = find_type(&words, 0);
    bool has_owner = after_owner >= 0 && (!indented || without_owner < 0);
    int type = has_owner ? after_owner : without_owner;
    if (type < 0)
        return "a record needs a type and data, as in example.com CNAME .";
    if (has_owner)
        zone->owner = full_name(zone, words.start[0], words.length[0]);
    if (word_is_any(&words, type, WORDS("SOA")) && has_owner)
        zone->apex = zone->owner;
    if (is_maintenance_type(&words, type))
        return NULL;
    // The owner's last labels may be the zone's own name, which then only the name server knows.
    if (has_owner && !zone->apex.text[0] && words.start[0][words.length[0] - 1] == '.' &&
        strcasestr(zone->owner.text, ".rpz"))
        return "the file does not give the zone's name; start it with $ORIGIN and that name";
    return read_policy(zone, names, &words, type);
}
