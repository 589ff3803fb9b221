# Run with: promtool test rules alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: an open breaker fires once for all instances, through its probes, until it closes
    interval: 1m
    input_series:
      - series: 'resilienthttp_calls_total{job="shop", client="default", host="pay.test", instance="a", outcome="fresh"}'
        values: 0+100x30
      - series: 'resilienthttp_breaker_state{job="shop", client="default", host="pay.test", instance="a", state="open"}'
        values: 0 1 0 1 1 0 0
      - series: 'resilienthttp_breaker_state{job="shop", client="default", host="pay.test", instance="a", state="half_open"}'
        values: 0 0 1 0 0 0 0
      - series: 'resilienthttp_breaker_state{job="shop", client="default", host="pay.test", instance="a", state="closed"}'
        values: 1 0 0 0 0 1 1
      - series: 'resilienthttp_breaker_state{job="shop", client="default", host="pay.test", instance="b", state="open"}'
        values: 0 0 0 1 1 0 0
    alert_rule_test:
      - {eval_time: 2m, alertname: ResilientHTTPBreakerOpen}
      - eval_time: 3m
        alertname: ResilientHTTPBreakerOpen
        exp_alerts:
          - exp_labels: {job: shop, client: default, host: pay.test, severity: critical}
            exp_annotations: {summary: "shop has stopped calling pay.test: its breaker is open."}
      - {eval_time: 5m, alertname: ResilientHTTPBreakerOpen}

  - name: an open breaker that nobody calls goes quiet
    interval: 1m
    input_series:
      - series: 'resilienthttp_calls_total{job="shop", client="default", host="pay.test", instance="a", outcome="error"}'
        values: 0 5+0x30
      - series: 'resilienthttp_breaker_state{job="shop", client="default", host="pay.test", instance="a", state="open"}'
        values: 0 1+0x30
    alert_rule_test:
      - {eval_time: 20m, alertname: ResilientHTTPBreakerOpen}

  - name: stale answers fire before they run out
    interval: 1m
    input_series:
      - series: 'resilienthttp_calls_total{job="shop", client="default", host="pay.test", instance="a", outcome="fresh"}'
        values: 0+100x5 550+50x10
      - series: 'resilienthttp_calls_total{job="shop", client="default", host="pay.test", instance="a", outcome="stale"}'
        values: 0+0x5 50+50x10
    alert_rule_test:
      - {eval_time: 6m, alertname: ResilientHTTPServingStale}
      - eval_time: 10m
        alertname: ResilientHTTPServingStale
        exp_alerts:
          - exp_labels: {job: shop, client: default, host: pay.test, severity: warning}
            exp_annotations: {summary: "50% of calls from shop to pay.test get a stale answer."}

  - name: a spent budget and futile retries add up, and fire
    interval: 1m
    input_series:
      - series: 'resilienthttp_calls_total{job="shop", client="default", host="pay.test", instance="a", outcome="fresh"}'
        values: 0+100x30
      - series: 'resilienthttp_retries_withheld_total{job="shop", client="default", host="pay.test", instance="a", reason="budget"}'
        values: 0+4x30
      - series: 'resilienthttp_retries_withheld_total{job="shop", client="default", host="pay.test", instance="a", reason="futile"}'
        values: 0+6x30
    alert_rule_test:
      - {eval_time: 5m, alertname: ResilientHTTPRetryBudgetSpent}
      - eval_time: 10m
        alertname: ResilientHTTPRetryBudgetSpent
        exp_alerts:
          - exp_labels: {job: shop, client: default, host: pay.test, severity: warning}
            exp_annotations: {summary: "10% of calls from shop to pay.test fail, and retries are not helping."}

  - name: a queue that refuses fires
    interval: 1m
    input_series:
      - series: 'resilienthttp_calls_total{job="shop", client="default", host="pay.test", instance="a", outcome="fresh"}'
        values: 0+100x30
      - series: 'resilienthttp_refusals_total{job="shop", client="default", host="pay.test", instance="a", reason="bulkhead_full"}'
        values: 0+20x30
    alert_rule_test:
      - {eval_time: 5m, alertname: ResilientHTTPQueueRefusing}
      - eval_time: 10m
        alertname: ResilientHTTPQueueRefusing
        exp_alerts:
          - exp_labels: {job: shop, client: default, host: pay.test, severity: warning}
            exp_annotations: {summary: "20% of calls from shop to pay.test find no free slot."}

  - name: a trickle, and other reasons, fire nothing
    interval: 1m
    input_series:
      - series: 'resilienthttp_calls_total{job="shop", client="default", host="pay.test", instance="a", outcome="fresh"}'
        values: 0+100x30
      - series: 'resilienthttp_breaker_state{job="shop", client="default", host="pay.test", instance="a", state="closed"}'
        values: 1+0x30
      - series: 'resilienthttp_calls_total{job="shop", client="default", host="pay.test", instance="a", outcome="stale"}'
        values: 0+1x30
      - series: 'resilienthttp_retries_withheld_total{job="shop", client="default", host="pay.test", instance="a", reason="budget"}'
        values: 0+0.5x30
      - series: 'resilienthttp_retries_withheld_total{job="shop", client="default", host="pay.test", instance="a", reason="unsafe"}'
        values: 0+50x30
      - series: 'resilienthttp_refusals_total{job="shop", client="default", host="pay.test", instance="a", reason="bulkhead_full"}'
        values: 0+0.5x30
      - series: 'resilienthttp_refusals_total{job="shop", client="default", host="pay.test", instance="a", reason="rate_limited"}'
        values: 0+50x30
    alert_rule_test:
      - {eval_time: 20m, alertname: ResilientHTTPBreakerOpen}
      - {eval_time: 20m, alertname: ResilientHTTPServingStale}
      - {eval_time: 20m, alertname: ResilientHTTPRetryBudgetSpent}
      - {eval_time: 20m, alertname: ResilientHTTPQueueRefusing}

  - name: a host that times out for one call in ten, and one that does for one in a hundred
    interval: 1m
    input_series:
      - series: 'resilienthttp_calls_total{job="shop", client="default", host="pay.test", outcome="fresh"}'
        values: 0+90x20
      - series: 'resilienthttp_calls_total{job="shop", client="default", host="pay.test", outcome="timeout"}'
        values: 0+10x20
      - series: 'resilienthttp_calls_total{job="shop", client="default", host="search.test", outcome="fresh"}'
        values: 0+99x20
      - series: 'resilienthttp_calls_total{job="shop", client="default", host="search.test", outcome="timeout"}'
        values: 0+1x20
    alert_rule_test:
      - {eval_time: 3m, alertname: ResilientHTTPTimingOut}
      - eval_time: 15m
        alertname: ResilientHTTPTimingOut
        exp_alerts:
          - exp_labels: {job: shop, client: default, host: pay.test, severity: warning}
            exp_annotations: {summary: "10% of calls from shop to pay.test time out."}

  - name: a method that fails among many reads fires, and 404s, a trickle and a blip do not
    interval: 1m
    input_series:
      - series: 'resilienthttp_calls_total{job="shop", client="default", host="pay.test", method="GET", code="200", outcome="fresh"}'
        values: 0+1000x20
      - series: 'resilienthttp_calls_total{job="shop", client="default", host="pay.test", method="GET", code="404", outcome="fresh"}'
        values: 0+500x20
      - series: 'resilienthttp_calls_total{job="shop", client="default", host="pay.test", method="GET", code="503", outcome="fresh"}'
        values: 0+10x20
      - series: 'resilienthttp_calls_total{job="shop", client="default", host="pay.test", method="POST", code="200", outcome="fresh"}'
        values: 0+10x20
      - series: 'resilienthttp_calls_total{job="shop", client="default", host="pay.test", method="POST", code="500", outcome="fresh"}'
        values: 0+6x20
      - series: 'resilienthttp_calls_total{job="shop", client="default", host="pay.test", method="POST", code="none", outcome="error"}'
        values: 0+2x20
      - series: 'resilienthttp_calls_total{job="shop", client="default", host="pay.test", method="POST", code="503", outcome="fallback"}'
        values: 0+2x20
      - series: 'resilienthttp_calls_total{job="shop", client="default", host="pay.test", method="PUT", code="500", outcome="fresh"}'
        values: 0+0x5 1+0x15
    alert_rule_test:
      - {eval_time: 5m, alertname: ResilientHTTPCallsFailing}
      - eval_time: 11m
        alertname: ResilientHTTPCallsFailing
        exp_alerts:
          - exp_labels: {job: shop, client: default, host: pay.test, method: POST, severity: warning}
            exp_annotations: {summary: "50% of POST calls from shop to pay.test fail."}

  - name: a limiter that refuses fires, and a trickle or a full bulkhead does not
    interval: 1m
    input_series:
      - series: 'resilienthttp_calls_total{job="shop", client="default", host="pay.test", method="GET", code="200", outcome="fresh"}'
        values: 0+100x20
      - series: 'resilienthttp_refusals_total{job="shop", client="default", host="pay.test", reason="rate_limited"}'
        values: 0+68x20
      - series: 'resilienthttp_refusals_total{job="shop", client="default", host="pay.test", reason="quota"}'
        values: 0+1x20
      - series: 'resilienthttp_refusals_total{job="shop", client="default", host="pay.test", reason="bulkhead_full"}'
        values: 0+20x20
    alert_rule_test:
      - {eval_time: 5m, alertname: ResilientHTTPCallsRefused}
      - eval_time: 11m
        alertname: ResilientHTTPCallsRefused
        exp_alerts:
          - exp_labels: {job: shop, client: default, host: pay.test, reason: rate_limited, severity: warning}
            exp_annotations: {summary: "68% of calls from shop to pay.test are refused: rate_limited."}

  - name: a route that times out, fails or is refused fires, and one whose callers leave does not
    interval: 1m
    input_series:
      - series: 'resilienthttp_route_calls_total{job="shop", client="default", host="pay.test", route="/export", code="none", outcome="timeout"}'
        values: 0+1x20
      - series: 'resilienthttp_route_calls_total{job="shop", client="default", host="pay.test", route="/export", code="none", outcome="refused"}'
        values: 0+1x20
      - series: 'resilienthttp_route_calls_total{job="shop", client="default", host="pay.test", route="/export", code="500", outcome="fresh"}'
        values: 0+1x20
      - series: 'resilienthttp_route_calls_total{job="shop", client="default", host="pay.test", route="/items", code="200", outcome="fresh"}'
        values: 0+1000x20
      - series: 'resilienthttp_route_calls_total{job="shop", client="default", host="pay.test", route="/items", code="none", outcome="canceled"}'
        values: 0+500x20
      - series: 'resilienthttp_route_calls_total{job="shop", client="default", host="pay.test", route="/items", code="none", outcome="timeout"}'
        values: 0+10x20
    alert_rule_test:
      - {eval_time: 5m, alertname: ResilientHTTPRouteFailing}
      - eval_time: 11m
        alertname: ResilientHTTPRouteFailing
        exp_alerts:
          - exp_labels: {job: shop, client: default, host: pay.test, route: /export, severity: warning}
            exp_annotations: {summary: "100% of calls from shop to /export of pay.test fail, time out or are refused."}

  - name: a rest that no probe has ended is quiet, though the host and another instance are busy
    interval: 1m
    input_series:
      - series: 'resilienthttp_calls_total{job="shop", client="default", host="pay.test", method="GET", code="200", outcome="fresh"}'
        values: 0+100x30
      - series: 'resilienthttp_endpoint_state{job="shop", client="default", host="pay.test", instance="a", endpoint="10.0.0.1:443", state="resting"}'
        values: 0 1+0x30
      - series: 'resilienthttp_endpoint_attempts_total{job="shop", client="default", host="pay.test", instance="a", endpoint="10.0.0.1:443"}'
        values: 0 50+0x30
      - series: 'resilienthttp_endpoint_attempts_total{job="shop", client="default", host="pay.test", instance="b", endpoint="10.0.0.1:443"}'
        values: 0+50x30
    alert_rule_test:
      - {eval_time: 12m, alertname: ResilientHTTPEndpointResting}
      - {eval_time: 20m, alertname: ResilientHTTPEndpointResting}

  - name: an endpoint that keeps resting
    interval: 1m
    input_series:
      - series: 'resilienthttp_endpoint_attempts_total{job="shop", client="default", host="pay.test", instance="a", endpoint="10.0.0.1:443"}'
        values: 0+6x30
      - series: 'resilienthttp_endpoint_attempts_total{job="shop", client="default", host="pay.test", instance="a", endpoint="10.0.0.2:443"}'
        values: 0+100x30
      - series: 'resilienthttp_endpoint_state{job="shop", client="default", host="pay.test", instance="a", endpoint="10.0.0.1:443", state="resting"}'
        values: 1+0x30
      - series: 'resilienthttp_endpoint_state{job="shop", client="default", host="pay.test", instance="a", endpoint="10.0.0.2:443", state="resting"}'
        values: 0+0x30
    alert_rule_test:
      - {eval_time: 5m, alertname: ResilientHTTPEndpointResting}
      - eval_time: 20m
        alertname: ResilientHTTPEndpointResting
        exp_alerts:
          - exp_labels: {job: shop, client: default, host: pay.test, endpoint: "10.0.0.1:443", severity: warning}
            exp_annotations: {summary: "shop avoids 10.0.0.1:443 of pay.test: it fails, or is slower than the others."}

  - name: a policy file that stays bad on one instance fires until it is mended
    interval: 1m
    input_series:
      - series: 'resilienthttp_policy_reload_failing{job="shop", client="default", instance="a"}'
        values: 0 1 0 1+0x6 0
      - series: 'resilienthttp_policy_reload_failing{job="shop", client="default", instance="b"}'
        values: 0+0x10
    alert_rule_test:
      - {eval_time: 6m, alertname: ResilientHTTPPolicyReloadFailing}
      - eval_time: 9m
        alertname: ResilientHTTPPolicyReloadFailing
        exp_alerts:
          - exp_labels: {job: shop, client: default, severity: warning}
            exp_annotations: {summary: "shop cannot load its policies, and keeps the last good ones."}
      - {eval_time: 10m, alertname: ResilientHTTPPolicyReloadFailing}
