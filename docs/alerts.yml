# Sample alert rules for Prometheus. They expect a scrape job named "weir".
groups:
  - name: weir
    rules:
      - alert: WeirDown
        expr: up{job="weir"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer"

      - alert: WeirUnhealthy
        expr: weir_healthy == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has a full disk or a damaged file; /ping says which"

      - alert: WeirDiskFillingUp
        expr: predict_linear(weir_disk_free_bytes[30m], 4 * 3600) < weir_disk_floor_bytes
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "At this rate {{ $labels.instance }} refuses publishes within four hours"

      - alert: WeirSlowSyncs
        expr: histogram_quantile(0.99, rate(weir_sync_duration_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Publishers to {{ $labels.instance }} wait {{ $value | humanizeDuration }} for the disk"

      - alert: WeirChannelStuck
        expr: weir_channel_oldest_message_age_seconds > 600 and weir_channel_paused == 0 and weir_channel_consumers > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.topic }}/{{ $labels.channel }} has a message {{ $value | humanizeDuration }} old"

      - alert: WeirChannelHasNoConsumers
        expr: weir_channel_ready_messages{topic!~".*\\.dead"} > 0 and weir_channel_consumers == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Nobody reads the {{ $value }} messages of {{ $labels.topic }}/{{ $labels.channel }}"

      - alert: WeirManyRedeliveries
        expr: >
          (rate(weir_channel_requeued_total[10m]) + rate(weir_channel_timed_out_total[10m]))
          / rate(weir_channel_delivered_total[10m]) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of deliveries on {{ $labels.topic }}/{{ $labels.channel }} fail"

      - alert: WeirDeadLetters
        expr: weir_channel_dead_messages > 0
        for: 15m
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.topic }}/{{ $labels.channel }} has {{ $value }} dead letters to look at"

      - alert: WeirMessagesDropped
        expr: increase(weir_dropped_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} drops messages that fail or overflow with nowhere to go"

      - alert: WeirReplicaDown
        expr: weir_group_member_up == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "The leader {{ $labels.instance }} cannot reach {{ $labels.member }}"

      - alert: WeirReplicaLagging
        expr: weir_group_member_lag_entries > 10000
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.member }} is {{ $value }} entries behind"

      - alert: WeirFailedLogins
        expr: rate(weir_failed_logins_total[5m]) > 0.2
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Logins to {{ $labels.instance }} keep failing; its log says from where"

      - alert: WeirCertificateExpiring
        expr: weir_certificate_expiry_time_seconds - time() < 14 * 86400
        labels: { severity: warning }
        annotations:
          summary: "The certificate of {{ $labels.instance }} ends in {{ $value | humanizeDuration }}"
