# Prometheus alerting rules for resilienthttp. docs/monitoring.md says what to do about each.
groups:
  - name: resilienthttp
    rules:
      # A half-open breaker is still refusing. One that nobody calls never closes, and does no harm.
      - alert: ResilientHTTPBreakerOpen
        expr: |
          sum by (job, client, host) (resilienthttp_breaker_state{state!="closed"}) > 0
          and sum by (job, client, host) (rate(resilienthttp_calls_total[15m])) > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.job }} has stopped calling {{ $labels.host }}: its breaker is open."

      # Stale answers last only minutes, so this one must be quick.
      - alert: ResilientHTTPServingStale
        expr: |
          sum by (job, client, host) (rate(resilienthttp_calls_total{outcome="stale"}[5m]))
          / sum by (job, client, host) (rate(resilienthttp_calls_total[5m])) > 0.05
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls from {{ $labels.job }} to {{ $labels.host }} get a stale answer."

      # A host that is slow for some calls and answers others opens no breaker.
      - alert: ResilientHTTPTimingOut
        expr: |
          sum by (job, client, host) (rate(resilienthttp_calls_total{outcome="timeout"}[5m]))
          / sum by (job, client, host) (rate(resilienthttp_calls_total[5m])) > 0.05
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls from {{ $labels.job }} to {{ $labels.host }} time out."

      - alert: ResilientHTTPRetryBudgetSpent
        expr: |
          sum by (job, client, host) (rate(resilienthttp_retries_withheld_total{reason=~"budget|futile"}[5m]))
          / sum by (job, client, host) (rate(resilienthttp_calls_total[5m])) > 0.01
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls from {{ $labels.job }} to {{ $labels.host }} fail, and retries are not helping."

      - alert: ResilientHTTPQueueRefusing
        expr: |
          sum by (job, client, host) (rate(resilienthttp_refusals_total{reason="bulkhead_full"}[5m]))
          / sum by (job, client, host) (rate(resilienthttp_calls_total[5m])) > 0.01
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls from {{ $labels.job }} to {{ $labels.host }} find no free slot."

      # Callers see nothing of a resting endpoint, until the others cannot carry its load.
      - alert: ResilientHTTPEndpointResting
        expr: |
          sum by (job, client, host, endpoint) (resilienthttp_endpoint_state{state="resting"}) > 0
          and on (job, client, host) sum by (job, client, host) (rate(resilienthttp_calls_total[15m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} avoids {{ $labels.endpoint }} of {{ $labels.host }}: it fails, or is slower than the others."

      # Callers see nothing of this, but the next restart may fail on the same file.
      - alert: ResilientHTTPPolicyReloadFailing
        expr: max by (job, client) (resilienthttp_policy_reload_failing) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} cannot load its policies, and keeps the last good ones."
