# Alerts for Prometheus. docs/monitoring.md says what each means, and alerts.test.yml checks them.
groups:
  - name: plimsoll
    rules:
      # A cache that may evict any key lives at its limit, and has the next alert.
      - alert: PlimsollNearLimit
        expr: |
          sum without (account) (plimsoll_memory_account_bytes{account="data"}) / plimsoll_memory_limit_bytes > 0.9
          unless ignoring (version, role, policy) plimsoll_server_info{policy=~"allkeys-.+"}
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} holds {{ $value | humanizePercentage }} of its limit"
          action: MEMORY FORECAST tells when it will be full, and MEMORY PREFIXES what is growing.

      - alert: PlimsollEvictingKeys
        expr: increase(plimsoll_evicted_keys_total[5m]) > 0
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.instance }} is evicting keys"
          action: MEMORY INCIDENTS tells who is behind it, and MEMORY WHATIF what more memory would gain.

      - alert: PlimsollRefusingWrites
        expr: increase(plimsoll_refused_writes_total[5m]) > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} is refusing writes for want of memory"
          action: MEMORY DOCTOR gives the cause and the command that mends it.

      # By a quarter of its limit or 256 MB, whichever is less, in five minutes.
      - alert: PlimsollClientMemoryGrowing
        expr: |
          sum without (account) (
            plimsoll_memory_account_bytes{account="clients"}
            - min_over_time(plimsoll_memory_account_bytes{account="clients"}[5m])
          ) > clamp_max(plimsoll_memory_clients_limit_bytes / 4, 256 * 1024 * 1024)
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "Clients of {{ $labels.instance }} have taken {{ $value | humanize1024 }}B more in five minutes"
          action: MEMORY INCIDENTS names the clients and their commands.

      # A quarter of all clients' limit or 64 MB, whichever is less.
      - alert: PlimsollOutsizedClient
        expr: plimsoll_largest_client_bytes > clamp_max(plimsoll_memory_clients_limit_bytes / 4, 64 * 1024 * 1024)
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "One client of {{ $labels.instance }} holds {{ $value | humanize1024 }}B"
          action: MEMORY DOCTOR names it, as does tot-mem in CLIENT LIST.

      # The ratio alone says nothing of a small server, which is mostly the program.
      - alert: PlimsollFragmented
        expr: |
          plimsoll_memory_resident_bytes / plimsoll_memory_used_bytes > 1.5
          and plimsoll_memory_resident_bytes - plimsoll_memory_used_bytes > 128 * 1024 * 1024
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has {{ $value | humanize }} times as much memory resident as in use"
          action: MEMORY PURGE compacts the data and gives free pages back.

      - alert: PlimsollConfigDrift
        expr: sum without (kind) (plimsoll_config_drift) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "A restart of {{ $labels.instance }} would change {{ $value }} of its settings and rules"
          action: CONFIG DIFF lists them, and CONFIG REWRITE keeps them.

      - alert: PlimsollConfigBroken
        expr: plimsoll_config_loads == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} would not start again"
          action: CONFIG DIFF gives the file and the line.
