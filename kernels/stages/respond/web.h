// An HTTP server without state. The client's first segment gets the whole response and a FIN.
// Nothing after it is acknowledged until the client has that response, so if the response is lost,
// the client sends the request again.
#pragma once

#include "kernels/proto/http_head.h"
#include "kernels/rules/stage.h"
#include "kernels/stages/respond/cookie.h"
#include "kernels/stages/respond/tables.h"

// If a first segment this long ends within the target, the target counts as too long.
enum { WEB_LONG_LINE_BYTES = 512 };

enum { NO_PAGE = 0xffff };

// RFC 9293 section 3.7.1 gives the values for a SYN without the option.
DEVICE u32 web_client_mss(const struct packet *syn) {
    enum { END = 0, NO_OPERATION = 1 };
    const u8 *frame = syn->data;
    u32 end = syn->headers.payload;
    for (u32 at = syn->headers.l4 + TCP_BYTES; at + TCP_MSS_OPTION_BYTES <= end && frame[at] != END;
         at += frame[at] == NO_OPERATION ? 1 : max_u32(frame[at + 1], 2))
        if (frame[at] == TCP_OPTION_MSS && frame[at + 1] == TCP_MSS_OPTION_BYTES)
            return frame_u16(frame, at + 2);
    return syn->headers.ip_version == 4 ? 536 : 1220;
}

DEVICE const struct page *web_page(const struct stage_call *call, u32 index) {
    u32 pages = STAGE_OPTIONS(call, struct respond_options)->pages.offset;
    return PROGRAM_AT(call->context->program, struct page, pages) + index;
}

DEVICE u32 web_response_bytes(const struct stage_call *call, u32 response) {
    return PROGRAM_AT(call->context->program, struct response, response)->bytes.count;
}

DEVICE u32 web_find_page(const struct stage_call *call, struct text path) {
    if (http_path_traits(path) & PATH_ABNORMAL)
        path = http_normalise_path(path, false, stage_scratch(call));
    u32 count = STAGE_OPTIONS(call, struct respond_options)->pages.count;
    for (u32 i = ERROR_PAGE_COUNT; i < count; i++) {
        struct text known = program_text(call->context->program, web_page(call, i)->path);
        if (known.length == path.length && text_starts_with(path, known))
            return i;
    }
    return PAGE_NOT_FOUND;
}

// Returns NO_PAGE if the bytes end before the path does.
DEVICE u32 web_choose_page(const struct stage_call *call, struct text request) {
    u32 at = 0;
    while (at < request.length && byte_is_token(request.bytes[at]))
        at++;
    if (at == request.length)
        return NO_PAGE;
    if (!at || request.bytes[at] != ' ')
        return PAGE_BAD_REQUEST;
    if (!text_starts_with(request, TEXT("GET ")) && !text_starts_with(request, TEXT("HEAD ")))
        return PAGE_BAD_METHOD;

    struct text rest = text_from(request, at + 1);
    u32 end = 0;
    while (end < rest.length && rest.bytes[end] > ' ' && rest.bytes[end] != '?')
        end++;
    if (end == rest.length)
        return NO_PAGE;
    if (!end || rest.bytes[end] < ' ')
        return PAGE_BAD_REQUEST;
    return web_find_page(call,
                         http_split_target(text_before(request, at), text_before(rest, end)).path);
}

// Answers the segment that starts the client's stream.
DEVICE struct answer web_answer_request(const struct stage_call *call, u32 mss) {
    const struct packet *packet = call->packet;
    struct text request = packet_payload(packet);
    bool last = packet->headers.tcp_flags & TCP_FIN;
    if (!request.length)
        return last ? answer_with(REPLY_FIN, 0) : answer_not(SILENCE_NEEDLESS);
    bool full = request.length >= WEB_LONG_LINE_BYTES;
    while (request.length && (request.bytes[0] == '\r' || request.bytes[0] == '\n'))
        request = text_from(request, 1); // RFC 9112 section 2.2

    u32 page = web_choose_page(call, request);
    if (page == NO_PAGE && !last && !full)
        return answer_drop(REASON_UNDECIDED_INCOMPLETE);
    if (page == NO_PAGE)
        page = full ? PAGE_LONG_TARGET : PAGE_BAD_REQUEST;
    bool head = text_starts_with(request, TEXT("HEAD "));
    u32 response = head ? web_page(call, page)->head : web_page(call, page)->whole;
    u32 room = min_u32(mss, frame_u16(packet->data, packet->headers.l4 + 14));
    if (web_response_bytes(call, response) <= room)
        return answer_with(page < ERROR_PAGE_COUNT ? REPLY_ERROR : REPLY_PAGE, response);
    response = web_page(call, PAGE_TOO_BIG)->whole;
    return web_response_bytes(call, response) <= room ? answer_with(REPLY_ERROR, response)
                                                      : answer_not(SILENCE_INVALID);
}

DEVICE bool web_has_response_of(const struct stage_call *call, u32 bytes) {
    u32 count = STAGE_OPTIONS(call, struct respond_options)->pages.count;
    for (u32 i = 0; i < count; i++)
        if (web_response_bytes(call, web_page(call, i)->whole) == bytes ||
            web_response_bytes(call, web_page(call, i)->head) == bytes)
            return true;
    return false;
}

DEVICE_CALL struct answer web_answer(const struct stage_call *call) {
    const struct packet *packet = call->packet;
    u32 flags = packet->headers.tcp_flags;
    if (flags & TCP_RST)
        return answer_not(SILENCE_NEEDLESS);
    struct connection_key key =
        connection_key_of(call->context->engine_state->flows.secret, packet);
    if ((flags & (TCP_SYN | TCP_ACK | TCP_FIN)) == TCP_SYN) {
        u32 mss = web_client_mss(packet);
        return mss < cookie_size(0) ? answer_not(SILENCE_INVALID)
                                    : answer_with(REPLY_SYN_ACK, cookie_for_syn(key, packet, mss));
    }
    if ((flags & (TCP_SYN | TCP_ACK)) != TCP_ACK)
        return answer_not(SILENCE_INVALID);

    u32 acknowledged = cookie_acknowledged(key, packet);
    if (!acknowledged) {
        u32 mss = cookie_redeem(key, packet);
        return mss ? web_answer_request(call, mss) : answer_not(SILENCE_OUT_OF_ORDER);
    }
    // The FIN takes one sequence number, and was sent alone if there was no request.
    if (acknowledged > 1 && !web_has_response_of(call, acknowledged - 1))
        return answer_not(SILENCE_BAD_COOKIE);
    return flags & TCP_FIN || packet_payload(packet).length ? answer_with(REPLY_ACK, 0)
                                                            : answer_not(SILENCE_NEEDLESS);
}
