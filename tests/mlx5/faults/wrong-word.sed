# The send queue's count goes in the receive word of its doorbell record.
s/tx->record\[RECORD_SEND\]/tx->record[RECORD_RECEIVE]/
