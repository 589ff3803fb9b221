# Timeouts, retries and breakers are on unless this file says otherwise.
hosts:
  payment:
    bulkhead: {max_concurrent: 20, max_queue: 10}
    fallback: {disabled: true}
    routes:
      POST /charges:
        retry: {max_attempts: 5} # safe, since each charge has an Idempotency-Key
  search:
    bulkhead: {max_concurrent: 30, max_queue: 20}
    limiter: {rate: 100}
    fallback: {max_stale: 5m} # old results are better than none
  email:
    bulkhead: {max_concurrent: 10, max_queue: 5}
  recommendations:
    fallback: {max_stale: 0}
    priority: optional
  analytics:
    priority: optional
