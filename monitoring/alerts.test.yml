# promtool test rules alerts.test.yml. Only the instance `ill` should ever alert.
rule_files:
  - alerts.yml

tests:
  - name: near the limit, unless any key may be evicted
    interval: 1m
    input_series:
      - { series: 'plimsoll_memory_account_bytes{instance="ill", account="data"}', values: '95x10' }
      - { series: 'plimsoll_memory_account_bytes{instance="cache", account="data"}', values: '99x10' }
      - { series: 'plimsoll_memory_account_bytes{instance="roomy", account="data"}', values: '80x10' }
      - { series: 'plimsoll_memory_account_bytes{instance="roomy", account="clients"}', values: '50x10' }
      - { series: 'plimsoll_memory_limit_bytes{instance="ill"}', values: '100x10' }
      - { series: 'plimsoll_memory_limit_bytes{instance="cache"}', values: '100x10' }
      - { series: 'plimsoll_memory_limit_bytes{instance="roomy"}', values: '100x10' }
      - { series: 'plimsoll_server_info{instance="ill", version="1", role="master", policy="noeviction"}', values: '1x10' }
      - { series: 'plimsoll_server_info{instance="cache", version="1", role="master", policy="allkeys-lru"}', values: '1x10' }
      - { series: 'plimsoll_server_info{instance="roomy", version="1", role="master", policy="noeviction"}', values: '1x10' }
    alert_rule_test:
      - { eval_time: 4m, alertname: PlimsollNearLimit }
      - eval_time: 6m
        alertname: PlimsollNearLimit
        exp_alerts:
          - exp_labels: { instance: ill, severity: warning }
            exp_annotations:
              summary: ill holds 95% of its limit
              action: MEMORY FORECAST tells when it will be full, and MEMORY PREFIXES what is growing.

  - name: eviction, until it has stopped
    interval: 1m
    input_series:
      - { series: 'plimsoll_evicted_keys_total{instance="ill"}', values: '0x4 7x15' }
      - { series: 'plimsoll_evicted_keys_total{instance="restarted"}', values: '900x4 0x15' }
    alert_rule_test:
      - { eval_time: 4m, alertname: PlimsollEvictingKeys }
      - eval_time: 6m
        alertname: PlimsollEvictingKeys
        exp_alerts:
          - exp_labels: { instance: ill, severity: info }
            exp_annotations:
              summary: ill is evicting keys
              action: MEMORY INCIDENTS tells who is behind it, and MEMORY WHATIF what more memory would gain.
      - { eval_time: 15m, alertname: PlimsollEvictingKeys }

  - name: a single refused write
    interval: 1m
    input_series:
      - { series: 'plimsoll_refused_writes_total{instance="ill"}', values: '0x4 1x15' }
      - { series: 'plimsoll_refused_writes_total{instance="mended"}', values: '900x20' }
    alert_rule_test:
      - { eval_time: 4m, alertname: PlimsollRefusingWrites }
      - eval_time: 5m
        alertname: PlimsollRefusingWrites
        exp_alerts:
          - exp_labels: { instance: ill, severity: critical }
            exp_annotations:
              summary: ill is refusing writes for want of memory
              action: MEMORY DOCTOR gives the cause and the command that mends it.
      - { eval_time: 15m, alertname: PlimsollRefusingWrites }

  - name: client memory that grows fast, and not that which is steady or slow
    interval: 1m
    input_series:
      - { series: 'plimsoll_memory_account_bytes{instance="ill", account="clients"}', values: '0x5 314572800x15' }
      - { series: 'plimsoll_memory_account_bytes{instance="steady", account="clients"}', values: '900000000x20' }
      - { series: 'plimsoll_memory_account_bytes{instance="slow", account="clients"}', values: '0+10000000x20' }
      - { series: 'plimsoll_memory_clients_limit_bytes{instance="ill"}', values: '4000000000x20' }
      - { series: 'plimsoll_memory_clients_limit_bytes{instance="steady"}', values: '4000000000x20' }
      - { series: 'plimsoll_memory_clients_limit_bytes{instance="slow"}', values: '4000000000x20' }
    alert_rule_test:
      - { eval_time: 5m, alertname: PlimsollClientMemoryGrowing }
      - eval_time: 8m
        alertname: PlimsollClientMemoryGrowing
        exp_alerts:
          - exp_labels: { instance: ill, severity: warning }
            exp_annotations:
              summary: Clients of ill have taken 300MiB more in five minutes
              action: MEMORY INCIDENTS names the clients and their commands.
      - { eval_time: 15m, alertname: PlimsollClientMemoryGrowing }

  - name: one client that stays large for its limit
    interval: 1m
    input_series:
      - { series: 'plimsoll_largest_client_bytes{instance="ill"}', values: '0 8388608x5' }
      - { series: 'plimsoll_largest_client_bytes{instance="roomy"}', values: '0 8388608x5' }
      - { series: 'plimsoll_largest_client_bytes{instance="brief"}', values: '0 0 0 0 900000000 0' }
      - { series: 'plimsoll_memory_clients_limit_bytes{instance="ill"}', values: '16777216x6' }
      - { series: 'plimsoll_memory_clients_limit_bytes{instance="roomy"}', values: '4000000000x6' }
      - { series: 'plimsoll_memory_clients_limit_bytes{instance="brief"}', values: '4000000000x6' }
    alert_rule_test:
      - { eval_time: 2m, alertname: PlimsollOutsizedClient }
      - eval_time: 4m
        alertname: PlimsollOutsizedClient
        exp_alerts:
          - exp_labels: { instance: ill, severity: warning }
            exp_annotations:
              summary: One client of ill holds 8MiB
              action: MEMORY DOCTOR names it, as does tot-mem in CLIENT LIST.

  - name: fragmentation that is large in both senses
    interval: 1m
    input_series:
      - { series: 'plimsoll_memory_resident_bytes{instance="ill"}', values: '2000000000x20' }
      - { series: 'plimsoll_memory_used_bytes{instance="ill"}', values: '1000000000x20' }
      - { series: 'plimsoll_memory_resident_bytes{instance="small"}', values: '10000000x20' }
      - { series: 'plimsoll_memory_used_bytes{instance="small"}', values: '1000000x20' }
      - { series: 'plimsoll_memory_resident_bytes{instance="large"}', values: '11000000000x20' }
      - { series: 'plimsoll_memory_used_bytes{instance="large"}', values: '10000000000x20' }
    alert_rule_test:
      - { eval_time: 14m, alertname: PlimsollFragmented }
      - eval_time: 16m
        alertname: PlimsollFragmented
        exp_alerts:
          - exp_labels: { instance: ill, severity: warning }
            exp_annotations:
              summary: ill has 2 times as much memory resident as in use
              action: MEMORY PURGE compacts the data and gives free pages back.

  - name: drift that nobody has rewritten
    interval: 1m
    input_series:
      - { series: 'plimsoll_config_drift{instance="ill", kind="settings"}', values: '2x40' }
      - { series: 'plimsoll_config_drift{instance="ill", kind="rules"}', values: '1x40' }
      - { series: 'plimsoll_config_drift{instance="mended", kind="settings"}', values: '1x10 0x30' }
    alert_rule_test:
      - { eval_time: 29m, alertname: PlimsollConfigDrift }
      - eval_time: 31m
        alertname: PlimsollConfigDrift
        exp_alerts:
          - exp_labels: { instance: ill, severity: warning }
            exp_annotations:
              summary: A restart of ill would change 3 of its settings and rules
              action: CONFIG DIFF lists them, and CONFIG REWRITE keeps them.

  - name: a file that no longer loads
    interval: 1m
    input_series:
      - { series: 'plimsoll_config_loads{instance="ill"}', values: '0x10' }
      - { series: 'plimsoll_config_loads{instance="well"}', values: '1x10' }
    alert_rule_test:
      - { eval_time: 4m, alertname: PlimsollConfigBroken }
      - eval_time: 6m
        alertname: PlimsollConfigBroken
        exp_alerts:
          - exp_labels: { instance: ill, severity: warning }
            exp_annotations:
              summary: ill would not start again
              action: CONFIG DIFF gives the file and the line.
