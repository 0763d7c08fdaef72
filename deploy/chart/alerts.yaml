# docs/operating.md says what to do about each.
groups:
  - name: muster
    rules:
      - alert: MusterAPIUnavailable
        expr: max(aggregator_unavailable_apiservice{name="v1alpha1.muster.sh"}) == 1
        for: 2m
        labels: { severity: critical }
        annotations: { summary: No gang can start and no namespace can be deleted }
      - alert: MusterNotScheduling
        expr: absent(muster_scheduling == 1)
        for: 2m
        labels: { severity: critical }
        annotations: { summary: No dispatcher leads with the cluster listed }
      - alert: MusterQueueStalled
        expr: muster_units_in_line > 0 and rate(muster_pods_bound_total[5m]) == 0
        for: 10m
        labels: { severity: critical }
        annotations: { summary: Work waits for a shard and nothing is bound }
      - alert: MusterStoreFailing
        expr: sum(rate(muster_apiserver_request_seconds_count{status=~"Insufficient Storage|Internal Server Error"}[5m])) > 0
        for: 6m
        labels: { severity: critical }
        annotations: { summary: The store is full or does not answer }
      - alert: MusterWritesFailing
        expr: sum by (write) (rate(muster_dispatcher_write_seconds_count{outcome=~"refused|failed|unknown"}[5m])) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations: { summary: The cluster refuses the dispatcher's writes }
      - alert: MusterCertificateExpiring
        expr: muster_certificate_expiry_seconds - time() < 14 * 86400
        for: 1h
        labels: { severity: warning }
        annotations: { summary: A certificate has less than two weeks left }
