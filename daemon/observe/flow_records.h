// The host's account of the connections in an EVE log. As in Suricata, a flow has both directions,
// and belongs to the innermost packet of a tunnel.
#pragma once

#include "daemon/observe/reader.h"
#include "daemon/observe/timed_table.h"

enum { MOST_EVE_VLANS = 3 };

// Who a packet or a flow is from and to.
struct flow_tuple {
    u8 addresses[2][16];
    u16 ports[2];
    u16 vlans[MOST_EVE_VLANS]; // 0 after the last
    u8 ip_version;             // 0 unless IP
    u8 protocol;
    bool has_ports, has_icmp;
    u8 icmp_type, icmp_code;
};

struct flow_record {
    struct timed_item item;
    u64 id;
    struct flow_tuple tuple; // from the client
    char interface[32];
    u64 start_ns, end_ns;
    u64 packets[2], bytes[2]; // to the server, and to the client
    u8 tcp_flags[2];
    bool has_spoken[2]; // in more than ICMP errors
    bool alerted;
    const char *app_protocol; // or NULL
};

// The innermost headers. Their offsets may lie beyond the part of the frame that the record has.
const struct headers *record_inner_headers(const struct tap_record *record);
struct flow_tuple record_tuple(const struct tap_record *record);

// For an ICMP error about a TCP or UDP packet, whose own tuple is `own`: that of an answer to that
// packet. For any other packet it has no ports.
struct flow_tuple record_answered_tuple(const struct tap_record *record,
                                        const struct flow_tuple *own);

// The same for both directions.
u64 record_flow_key(const struct tap_record *record, const struct flow_tuple *tuple,
                    const u64 *secret);

struct flow_record *flow_record_create(const struct flow_tuple *tuple, u64 key,
                                       const struct tap_record *record, const char *interface);

// 0 for a packet from the client, and 1 for one from the server.
u32 flow_record_side(const struct flow_record *flow, const struct flow_tuple *tuple);

// Whether the packet opens another connection on the ports of one that has ended.
bool flow_record_is_outdated(const struct flow_record *flow, const struct tap_record *record);

// Counts the packet, and sets when the flow falls due. The flow must not be in a table.
void flow_record_count(struct flow_record *flow, const struct tap_record *record, u32 side,
                       u64 now_ns);

// "new", "established" or "closed".
const char *flow_record_state(const struct flow_record *flow);
