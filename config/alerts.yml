# Prometheus alert rules for gpuwire. Fit the thresholds to your traffic.
groups:
  - name: gpuwire
    rules:
      - alert: GpuwireDown
        expr: up{job="gpuwire"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} does not answer, and may be passing no traffic.'

      - alert: GpuwireLinkDown
        expr: gpuwire_port_link_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: 'Port {{ $labels.port }} of {{ $labels.instance }} has no link.'

      - alert: GpuwireFailedOver
        expr: gpuwire_engine_failed_over == 1
        labels: {severity: critical}
        annotations:
          summary: 'The GPU of {{ $labels.instance }} has failed; on_failure is {{ $labels.to }}.'

      - alert: GpuwireReloadRefused
        expr: increase(gpuwire_reloads_total{result="refused"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} refused a reload, and still runs its old spec.'

      - alert: GpuwireFlowTableFilling
        expr: gpuwire_flows / gpuwire_flows_capacity > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'The flow table of {{ $labels.instance }} is nearly full.'

      - alert: GpuwireBuffersFilling
        expr: gpuwire_flow_buffers / gpuwire_flow_buffers_capacity > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'The {{ $labels.size }} buffers of {{ $labels.instance }} are nearly all in use.'

      - alert: GpuwireBuffersRunOut
        expr: increase(gpuwire_flow_buffer_evictions_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} evicts unfinished heads: a flood, or engine.flows is too small.'

      - alert: GpuwireCannotJudge
        expr: rate(gpuwire_undecided_causes_total[2m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.stage }} of {{ $labels.instance }} cannot judge connections: {{ $labels.cause }}.'

      - alert: GpuwireForgettingConnections
        expr: rate(gpuwire_connection_evictions_total{kind="assured"}[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} forgets open connections, and needs a larger engine.flows.'

      - alert: GpuwireSetFilling
        expr: gpuwire_set_entries / gpuwire_set_max_entries > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'The set {{ $labels.set }} of {{ $labels.instance }} is nearly full.'

      - alert: GpuwireListEmpty
        expr: gpuwire_list_entries == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'The list {{ $labels.file }} is empty, and matches nothing.'

      - alert: GpuwireSilent
        expr: rate(gpuwire_received_packets_total[5m]) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} receives nothing.'

      - alert: GpuwireLosingPackets
        expr: rate(gpuwire_port_lost_packets_total[2m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'Port {{ $labels.port }} of {{ $labels.instance }} loses packets: {{ $labels.cause }}.'

      - alert: GpuwireDroppingMuch
        expr: >
          rate(gpuwire_drops_total[5m])
          / ignoring (reason) group_left rate(gpuwire_received_packets_total[5m]) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} drops over a tenth of its packets: {{ $labels.reason }}.'

      # Remove this one where the CPU engine is meant.
      - alert: GpuwireOnCpu
        expr: gpuwire_engine_workers{device="cpu"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} runs on the CPU; gpuwire stats says why.'
