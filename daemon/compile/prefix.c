#include "daemon/compile/prefix.h"

#include <arpa/inet.h>
#include <errno.h>
#include <jansson.h>
#include <string.h>

#include "daemon/base/memory_guard.h"
#include "kernels/util/text.h"

enum { ADDRESS_TEXT_BYTES = 256 }; // more than any address, range or netmask

u128 address_value(u32 ip_version, const u8 *address) {
    u128 value = 0;
    for (u32 i = 0; i < (ip_version == 4 ? 4U : 16U); i++)
        value = value << 8 | address[i];
    return value;
}

// Copies the text without its surrounding blanks, if that fits.
static bool copy_trimmed(char *copy, size_t room, const char *start, size_t length) {
    struct text text = text_trim(text_of((const u8 *)start, length));
    if (text.length < room)
        *(char *)mempcpy(copy, text.bytes, text.length) = '\0';
    return text.length < room;
}

// Ignores surrounding blanks. Returns the IP version, or 0.
static u32 parse_address(const char *start, size_t length, u128 *value) {
    char address[INET6_ADDRSTRLEN];
    u8 bytes[16];
    if (!copy_trimmed(address, sizeof address, start, length))
        return 0;
    u32 version = strchr(address, ':') ? 6 : 4;
    if (inet_pton(version == 4 ? AF_INET : AF_INET6, address, bytes) != 1)
        return 0;
    *value = address_value(version, bytes);
    return version;
}

// 0.0.0.0 is refused as ambiguous: as a router's wildcard mask it means one host, and as a netmask
// all of them.
static bool parse_netmask(const char *text, u64 *bits) {
    u128 mask = 0;
    if (parse_address(text, strlen(text), &mask) != 4 || !mask)
        return false;
    u32 host = ~(u32)mask;
    *bits = (u64)__builtin_popcount((u32)mask);
    return (host & (host + 1)) == 0;
}

// Widens the address in `*first` to the network that `length`, a number or a netmask, gives it.
static bool apply_length(const char *text, const char *length, u32 version, bool host_bits,
                         u128 *first, u128 *last, struct error *error) {
    u64 width = version == 4 ? 32 : 128;
    u64 bits;
    if (!(version == 4 && parse_netmask(length, &bits)) &&
        (!parse_number(length, &bits) || bits > width))
        return fail(error, "the prefix length in %s must be from 0 to %llu%s", quoted(text).text,
                    width, version == 4 ? ", or a netmask such as 255.255.255.0" : "");
    u128 host = bits == width ? 0 : ~(u128)0 >> (128 - (width - bits));
    // No network is this large, but a download that breaks off within "/24" leaves "/2".
    bool cut_short = bits < (version == 4 ? 8 : 16);
    if (*first & host && (!host_bits || cut_short))
        return fail(error,
                    "%s has bits set beyond its prefix length; give the network's address, or "
                    "leave the length out for one host",
                    quoted(text).text);
    *first &= ~host;
    *last = *first | host;
    return true;
}

// With `host_bits`, 192.0.2.77/24 stands for its network and is no error.
static bool parse(const char *text, bool host_bits, struct prefix *prefix, struct error *error) {
    size_t length = strcspn(text, "/-");
    const char *rest = text + length + (text[length] != '\0');
    const char *blank = strpbrk(text, " \t");
    u64 bits;
    bool has_length = text[length] == '/';
    if (!text[length] && blank && parse_netmask(blank, &bits)) {
        length = (size_t)(blank - text);
        rest = blank;
        has_length = true;
    }
    u128 first = 0;
    u32 version = parse_address(text, length, &first);
    u128 last = first;
    if (!version || (text[length] == '-' && parse_address(rest, strlen(rest), &last) != version))
        return fail(
            error,
            "%s is not an address; allowed: IPv4 or IPv6, as in 192.0.2.1, 2001:db8::/32 or "
            "192.0.2.1-192.0.2.9",
            quoted(text).text);
    if (last < first)
        return fail(error, "the range %s ends before it starts", quoted(text).text);
    if (has_length &&
        !apply_length(text, rest + strspn(rest, " \t"), version, host_bits, &first, &last, error))
        return false;
    *prefix = (struct prefix){.ip_version = version,
                              .range = {.first_high = first >> 64,
                                        .first_low = (u64)first,
                                        .last_high = last >> 64,
                                        .last_low = (u64)last}};
    return true;
}

bool prefix_parse(const char *text, struct prefix *prefix, struct error *error) {
    return parse(text, false, prefix, error);
}

bool prefix_holds(const struct prefix *prefix, u32 ip_version, const u8 *address) {
    const struct range *range = &prefix->range;
    u128 value = address_value(ip_version, address);
    return ip_version == prefix->ip_version &&
           wide_at_most(range->first_high, range->first_low, value >> 64, (u64)value) &&
           wide_at_most(value >> 64, (u64)value, range->last_high, range->last_low);
}

// Spamhaus has a line {"cidr": ...} for each network, and one {"type": "metadata", ...}, which
// leaves the address empty.
static bool read_json_line(const char *line, char *address, struct error *error) {
    errno = 0;
    json_t *object = json_loads(line, 0, NULL);
    if (!object && errno == ENOMEM)
        memory_exhausted();
    const char *cidr = json_string_value(json_object_get(object, "cidr"));
    const char *type = json_string_value(json_object_get(object, "type"));
    bool valid = cidr ? *cidr != '\0' : type && strcmp(type, "metadata") == 0;
    snprintf(address, ADDRESS_TEXT_BYTES, "%s", cidr ? cidr : "");
    json_decref(object);
    return valid ||
           fail(error, "%s is not an address, nor a whole JSON object with one in \"cidr\"",
                quoted(line).text);
}

// ';' starts a comment, as in Spamhaus's text files.
static bool read_line(const char *line, char *address, struct error *error) {
    if (line[0] == '{')
        return read_json_line(line, address, error);
    return copy_trimmed(address, ADDRESS_TEXT_BYTES, line, strcspn(line, ";")) ||
           fail(error, "%s is not an address", quoted(line).text);
}

bool prefix_parse_line(const char *line, struct prefix *prefix, struct error *error) {
    char address[ADDRESS_TEXT_BYTES] = "";
    *prefix = (struct prefix){0};
    return read_line(line, address, error) && (!*address || parse(address, true, prefix, error));
}

bool prefix_read(struct reader *reader, const struct node *value, struct prefix *prefix) {
    struct error error;
    if (!(value->from_list_file ? prefix_parse_line : prefix_parse)(value->text, prefix, &error))
        return reader_fail(reader, value->place, "%s", error.text);
    if (!prefix->ip_version)
        reader->values_in_line = 0;
    return prefix->ip_version;
}
