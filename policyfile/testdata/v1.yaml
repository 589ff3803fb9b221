# The first version of the format, with every key. Each later release must read
# this file with the same result: never edit it, and add a new file for new keys.
default:
  retry: {max_attempts: 2}
  timeout: {connect: 1s}
hosts:
  pay.example.com:
    timeout: {disabled: false, total: 2s, attempt: 500ms, connect: automatic, body_idle: 1m30s}
    limiter:
      disabled: false
      rate: 2.5
      burst: 10
      windows:
        - {count: 1000, per: 1h}
      fleet: {local_share: 0.5, strict: true}
      follow_server: true
      max_wait: 0
    bulkhead: &small {disabled: false, max_concurrent: 20, max_queue: 10, adaptive: true}
    breaker:
      disabled: false
      failures: 5
      failure_ratio: 0.25
      window: 20s
      slow_call: 1s
      cooldown: 30s
      probes: 3
      max_wait: 5s
      observe_only: true
    retry:
      disabled: false
      base_delay: 10ms
      max_delay: 1s
      max_retry_after: 1m
      idempotent: put_and_delete
      generate_keys: true
      hedge: {enabled: true, delay: 50ms}
    balance:
      endpoints: [https://10.0.0.1, https://10.0.0.2]
      backup: https://pay.eu.example.com
      spread: true
    fallback: {disabled: true, max_stale: 5m}
    deadline: {enabled: true, header: Grpc-Timeout}
    resume: {disabled: true}
    coalesce: {enabled: true}
    priority: critical
    routes:
      POST /export/{id}:
        timeout: {total: 1m}
        bulkhead: {max_concurrent: 4, <<: *small}
      GET /status:
  "*.example.com":
    priority: optional
  eu.example.com:
