#include "daemon/sets/values.h"

#include <arpa/inet.h>
#include <string.h>

#include "daemon/compile/host_names.h"
#include "daemon/compile/name_table.h"
#include "daemon/compile/prefix.h"
#include "kernels/util/text.h"

_Static_assert(COVERS_ITSELF == 1 && COVERS_BELOW == 2, "they are stored");

static void write_prefixes(const struct prefix *prefix, u64 expires_ms, struct set_writer *writer) {
    u32 bytes = prefix->ip_version == 4 ? 4 : 16;
    u128 first = (u128)prefix->range.first_high << 64 | prefix->range.first_low;
    u128 last = (u128)prefix->range.last_high << 64 | prefix->range.last_low;
    for (;;) {
        u8 key[1 + 16] = {8 * bytes};
        u128 host = 0;
        for (; key[0] && !(first & (2 * host + 1)) && (first | (2 * host + 1)) <= last; key[0]--)
            host = 2 * host + 1;
        for (u32 i = 0; i < bytes; i++)
            key[bytes - i] = first >> 8 * i;
        set_write_record(writer, (struct set_record){expires_ms, key, 1 + bytes});
        if ((first | host) == last)
            return;
        first = (first | host) + 1;
    }
}

// A server on a dual-stack socket logs an IPv4 client as ::ffff:192.0.2.7.
static void unmap_address(struct prefix *prefix) {
    struct range *range = &prefix->range;
    if (prefix->ip_version != 6 || range->first_high || range->last_high ||
        range->first_low != range->last_low || range->first_low >> 32 != 0xffff)
        return;
    prefix->ip_version = 4;
    range->first_low = range->last_low = (u32)range->first_low;
}

static bool write_host(const char *text, u64 expires_ms, struct set_writer *writer,
                       struct error *error) {
    char key[1 + MAX_HOST_BYTES + 1] = "";
    enum name_cover cover;
    if (!host_pattern_parse(text, key + 1, &cover, error))
        return false;
    key[0] = (char)cover;
    size_t length = strlen(key);
    length -= key[length - 1] == ':'; // which ends the plain spelling of an IPv6 address
    for (size_t i = 1; i < length; i++)
        key[i] = (char)byte_lower(key[i]);
    set_write_record(writer, (struct set_record){expires_ms, (const u8 *)key, length});
    return true;
}

bool set_value_parse(enum set_type type, const char *text, bool from_file, u64 expires_ms,
                     struct set_writer *writer, struct error *error) {
    if (type == SET_OF_HOSTS)
        return write_host(text, expires_ms, writer, error);
    struct prefix prefix;
    if (!(from_file ? prefix_parse_line : prefix_parse)(text, &prefix, error))
        return false;
    unmap_address(&prefix);
    if (prefix.ip_version)
        write_prefixes(&prefix, expires_ms, writer);
    return true;
}

struct set_value_text set_value_print(enum set_type type, struct set_record record) {
    static const char *const starts[] = {
        [COVERS_ITSELF] = "", [COVERS_BELOW] = "*.", [COVERS_BOTH] = "."};
    struct set_value_text value;
    int bytes = record.key_length - 1;
    if (type == SET_OF_HOSTS) {
        snprintf(value.text, sizeof value.text, "%s%.*s", starts[record.key[0]], bytes,
                 record.key + 1);
        return value;
    }
    inet_ntop(bytes == 4 ? AF_INET : AF_INET6, record.key + 1, value.text, sizeof value.text);
    if (record.key[0] < 8 * bytes)
        snprintf(strchr(value.text, '\0'), sizeof "/255", "/%u", record.key[0]);
    return value;
}
