hosts:
  backend:
    balance:
      endpoints: [http://127.0.0.1:9001, http://127.0.0.1:9002]
    timeout: {total: 10s}
    bulkhead: {max_concurrent: 500}
