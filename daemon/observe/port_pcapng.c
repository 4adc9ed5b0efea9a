#include "daemon/observe/port_pcapng.h"

#include "daemon/pcapfile/writer.h"

struct vector port_pcapng_header(const struct spec *spec) {
    struct vector header = {0};
    pcapng_add_section(&header);
    for (u32 i = 0; i < spec->port_count; i++)
        pcapng_add_interface(&header, LINK_TYPE_ETHERNET, spec->ports[i].name);
    return header;
}

// A frame of another link type, which only a pcap port can bring, gets a section of its own.
void port_pcapng_add(struct vector *blocks, const struct vector *header,
                     const struct tap_record *record, const char *comment) {
    if (!record->head->link.foreign) {
        pcapng_add_packet(blocks, record->head->port, &record->frame, comment);
        return;
    }
    pcapng_add_section(blocks);
    pcapng_add_interface(blocks, frame_link_type(&record->frame), NULL);
    pcapng_add_packet(blocks, 0, &record->frame, comment);
    vector_append(blocks, header->data, header->length);
}
