#include "daemon/compile/flow_ports.h"

void program_keep_flows(struct program *program, u32 ports) {
    program->flow_ports |= ports;
    for (u32 port = 0; port < MAX_PORTS; port++) {
        for (u32 i = 0; ports >> port & 1 && i < program->ports[port].pipeline_count; i++) {
            struct pipeline *pipeline = &program->pipelines[program->ports[port].pipelines[i]];
            if (!pipeline->flow_stages && pipeline->forward)
                pipeline->ordered_begin = pipeline->ordered_end = pipeline->stages.count - 1;
        }
    }
    program->needs_flows = program->flow_ports != 0;
}
