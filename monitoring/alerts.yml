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

      # By method, since writes are not retried, and may be few among the reads.
      - alert: ResilientHTTPCallsFailing
        expr: |
          sum by (job, client, host, method) (
            rate(resilienthttp_calls_total{outcome=~"error|fallback"}[5m])
            or rate(resilienthttp_calls_total{code=~"408|429|5.."}[5m]))
          / sum by (job, client, host, method) (rate(resilienthttp_calls_total[5m])) > 0.05
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of {{ $labels.method }} calls from {{ $labels.job }} to {{ $labels.host }} fail."

      # A full bulkhead has an alert of its own.
      - alert: ResilientHTTPCallsRefused
        expr: |
          sum by (job, client, host, reason) (rate(resilienthttp_refusals_total{reason!="bulkhead_full"}[5m]))
          / ignoring (reason) group_left sum by (job, client, host) (rate(resilienthttp_calls_total[5m])) > 0.05
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls from {{ $labels.job }} to {{ $labels.host }} are refused: {{ $labels.reason }}."

      # A route may be too small a part of its host's calls for any other alert.
      - alert: ResilientHTTPRouteFailing
        expr: |
          sum by (job, client, host, route) (
            rate(resilienthttp_route_calls_total{outcome!~"fresh|canceled"}[5m])
            or rate(resilienthttp_route_calls_total{code=~"408|429|5.."}[5m]))
          / sum by (job, client, host, route) (rate(resilienthttp_route_calls_total[5m])) > 0.05
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls from {{ $labels.job }} to {{ $labels.route }} of {{ $labels.host }} fail, time out or are refused."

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
      # Only a probe ends a rest, so an endpoint that gets no attempts may well have recovered.
      - alert: ResilientHTTPEndpointResting
        expr: |
          sum by (job, client, host, endpoint) (
            resilienthttp_endpoint_state{state="resting"} > 0
            and ignoring (state) rate(resilienthttp_endpoint_attempts_total[5m]) > 0)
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
