#include "daemon/compile/stages/pages.h"

#include <string.h>

#include "daemon/config/file_uses.h"

enum { MAX_PATH_BYTES = 255 };

static const char *content_type_of(const char *file) {
    static const char *const types[][2] = {
        {".html", "text/html; charset=utf-8"},
        {".htm", "text/html; charset=utf-8"},
        {".txt", "text/plain; charset=utf-8"},
        {".css", "text/css"},
        {".js", "text/javascript"},
        {".json", "application/json"},
        {".xml", "application/xml"},
        {".svg", "image/svg+xml"},
        {".png", "image/png"},
        {".gif", "image/gif"},
        {".ico", "image/vnd.microsoft.icon"},
    };
    const char *extension = strrchr(file, '.');
    for (size_t i = 0; extension && i < COUNT_OF(types); i++)
        if (strcasecmp(extension, types[i][0]) == 0)
            return types[i][1];
    return "application/octet-stream";
}

static u32 add_response(struct builder *builder, u32 offset, u32 length) {
    struct response response = {
        .bytes = {.offset = offset, .count = length},
        .sum = sum_bytes(tile_of_width(1), BUILDER_AT(builder, u8, offset), length)};
    return builder_add(builder, &response, sizeof response);
}

static const char *head_of(struct builder *builder, const char *start, size_t body_bytes) {
    return arena_format(builder->reader->arena,
                        "HTTP/1.1 %s\r\nContent-Length: %zu\r\nConnection: close\r\n\r\n", start,
                        body_bytes);
}

static struct page add_page(struct builder *builder, const char *path, const char *head,
                            const void *body, size_t body_bytes) {
    struct vector bytes = {0};
    vector_append(&bytes, head, strlen(head));
    if (body_bytes)
        vector_append(&bytes, body, body_bytes);
    struct table whole = builder_add_table(builder, &bytes, 1);
    struct page page = {.path = builder_add_text(builder, path)};
    page.whole = add_response(builder, whole.offset, whole.count);
    page.head = add_response(builder, whole.offset, strlen(head));
    return page;
}

static void add_error_pages(struct builder *builder, struct vector *pages) {
    static const char *const errors[ERROR_PAGE_COUNT][2] = {
        [PAGE_BAD_REQUEST] = {"400 Bad Request", "Bad Request\n"},
        [PAGE_NOT_FOUND] = {"404 Not Found", "Not Found\n"},
        [PAGE_BAD_METHOD] = {"405 Method Not Allowed\r\nAllow: GET, HEAD", "Method Not Allowed\n"},
        [PAGE_LONG_TARGET] = {"414 URI Too Long", "URI Too Long\n"},
        [PAGE_TOO_BIG] = {"500 Page Exceeds One Segment", ""}, // fits any segment
    };
    for (u32 i = 0; i < ERROR_PAGE_COUNT; i++) {
        size_t length = strlen(errors[i][1]);
        struct page page =
            add_page(builder, "", head_of(builder, errors[i][0], length), errors[i][1], length);
        vector_append(pages, &page, sizeof page);
    }
}

// Requests are compared once normalised, so any other path could never be asked for.
static void check_path(struct reader *reader, const struct node *key) {
    u8 normal[MAX_PATH_BYTES];
    struct text path = text_of((const u8 *)key->text, strlen(key->text));
    if (key->text[0] != '/' || path.length > MAX_PATH_BYTES || strpbrk(key->text, "?#") ||
        http_normalise_path(path, false, normal).length != path.length)
        reader_fail(reader, key->place,
                    "a page's path cannot be %s; allowed: up to %d bytes that start with '/', "
                    "without a query, percent-encoding, dot segments or repeated slashes",
                    quoted(key->text).text, MAX_PATH_BYTES);
}

static void add_file_page(struct stage_build *build, const char *path, const struct node *node,
                          u32 ip_version, struct vector *pages) {
    struct builder *builder = build->builder;
    struct reader *reader = builder->reader;
    struct port_spec *port = &builder->spec->ports[build->pipeline->from];
    const char *file = read_path(reader, node, "a page's file");
    struct vector body = {0};
    struct error error;
    if (!reader->failed)
        reader_use_source(reader, node->place, file, "a page's file");
    if (!reader->failed && !list_file_read(file, &reader->lists, &body, &error))
        reader_fail(reader, node->place, "cannot read %s: %s", quoted(file).text, error.text);
    if (reader->failed) {
        vector_free(&body);
        return;
    }
    const char *head = head_of(
        builder, arena_format(reader->arena, "200 OK\r\nContent-Type: %s", content_type_of(file)),
        body.length);
    size_t around = ip_header_bytes(ip_version) + TCP_BYTES + strlen(head);
    u32 mtu = port->mtu ? min_u32(port->mtu, PAGE_MTU) : PAGE_MTU;
    if (around + body.length > mtu) {
        reader_fail(reader, node->place,
                    "%s has %zu bytes, but a page is one segment, which has room for %zu over "
                    "IPv%u with an MTU of %u",
                    quoted(file).text, body.length, around < mtu ? mtu - around : 0, ip_version,
                    mtu);
    } else {
        struct page page = add_page(builder, path, head, body.data, body.length);
        vector_append(pages, &page, sizeof page);
        port->page_mtu = max_u32(port->page_mtu, around + body.length);
        fprintf(builder->plan, "\n       %s: %zu bytes from %s", quoted(path).text, body.length,
                file);
    }
    vector_free(&body);
}

struct table pages_compile(struct stage_build *build, const struct node *map, u32 ip_version) {
    struct reader *reader = build->builder->reader;
    struct vector pages = {0};
    u32 count = read_map(reader, map, "http");
    if (count > MAX_PAGES)
        reader_fail(reader, map->place, "http has at most %d pages, but this one has %u", MAX_PAGES,
                    count);
    add_error_pages(build->builder, &pages);
    for (u32 i = 0; i < count && !reader->failed; i++) {
        check_path(reader, map->keys[i]);
        add_file_page(build, map->keys[i]->text, map->items[i], ip_version, &pages);
    }
    return builder_add_table(build->builder, &pages, sizeof(struct page));
}
