# The keys that the second version of the format added. Never edit this file; add a new one for new keys.
$schema: ./schema.json
version: 2
x-patient: &patient {patience: 10m, max_connection_age: 5m}
default:
  <<: *patient
  observe_only: true
hosts:
  catalog:
    partition: {header: X-Tenant}
    classify: {transient: [409], success: [500, 503]}
    balance:
      endpoints: [http://10.0.0.1:8080, http://10.0.0.2:8080/v2]
      weights: {"http://10.0.0.1:8080": 19}
      affinity: {cookie: session}
    routes:
      GET|POST /users/:id:
        partition: automatic
        classify: {success: 409}
        balance:
          weights: {"http://10.0.0.1:8080": 0}
