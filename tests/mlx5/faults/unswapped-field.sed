# The length in a send WQE stays little-endian.
s/big_endian_pair(packet->length - inlined,/big_endian_pair(big_endian_32(packet->length - inlined),/
