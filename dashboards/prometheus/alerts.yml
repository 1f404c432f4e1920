# Needs rules.yml. Each `action` is the first thing to do.
groups:
  - name: streamcoco-accuracy-alerts
    rules:
      - alert: StreamcocoMakingModelWorse
        # Three standard errors rather than two, as this test is repeated all day.
        expr: window:streamcoco_served_gain:zscore1h < -3
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Stream {{ $labels.stream }} is less accurate than its model alone."
          action: Set shadow = true for the stream and restart, then check that its feedback is a random sample.

      - alert: StreamcocoGuardActive
        expr: max by (job, stream, model_version) (streamcoco_guard_active) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The guard is holding back all changes on stream {{ $labels.stream }}."
          action: Callers get the model's labels. Check whether the features or the expected proportions changed.

      - alert: StreamcocoFeedbackStopped
        # No label in an hour in which the stream's usual coverage would have brought twenty.
        expr: |
          window:streamcoco_items:increase1h * window:streamcoco_feedback_per_item:ratio >= 20
          and window:streamcoco_feedback:increase1h == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Stream {{ $labels.stream }} has had no sampled feedback for an hour."
          action: Check the job that sends labels, and whether its ids come back as unknown.

      - alert: StreamcocoDrift
        expr: sum by (job, stream, model_version) (increase(streamcoco_drifts_total[30m])) > 0
        labels: {severity: info}
        annotations:
          summary: "Stream {{ $labels.stream }} has drifted."
          action: Look at the model's own accuracy and the class shares. If it fell, plan a retraining.

  - name: streamcoco-health-alerts
    rules:
      - alert: StreamcocoSlow
        # A stuck engine finishes no call, so it leaves no trace in the histogram.
        expr: |
          stream:streamcoco_latency_seconds:p99_5m > 0.5
          or (sum by (job, stream) (streamcoco_queued_calls) > 0 and stream:streamcoco_items:rate5m == 0)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Stream {{ $labels.stream }} takes over half a second on 1% of calls, or is stuck."
          action: Open "Latency by stage". Queue means too much load, engine too large a batch, store a slow disk.

      - alert: StreamcocoRefusing
        # Over 5% of requests, and over one a minute.
        expr: |
          job:streamcoco_refused:rate5m > 1 / 60
          unless job:streamcoco_refused:rate5m / (job:streamcoco_refused:rate5m + job:streamcoco_answered:rate5m) <= 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 5% of requests are refused.
          action: Open "Refusals" for the reason. queue_full means too much load; for most others, read a caller's error.

      - alert: StreamcocoFallingBack
        # With `url=`, the fallbacks and the items are counted by different jobs.
        expr: |
          sum by (stream) (rate(streamcoco_plugin_fallbacks_total[5m])) > 0
          unless sum by (stream) (rate(streamcoco_plugin_fallbacks_total[5m]))
            <= 0.05 * sum by (stream) (stream:streamcoco_items:rate5m)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A plugin serves the model's own label for over 5% of stream {{ $labels.stream }}."
          action: Read the plugin's log for the cause. For time-outs, raise its time budget.

      - alert: StreamcocoStateNotSaved
        expr: streamcoco_store_healthy == 0 or increase(streamcoco_store_failures_total[10m]) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} fails to write its state, and refuses those calls."
          action: Free space on the disk of the state folder. The server's log has the exact error.

      - alert: StreamcocoDown
        expr: |
          up{job="streamcoco"} == 0
          or streamcoco_ready == 0
          or streamcoco_shards_down > 0
          or absent(up{job="streamcoco"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ or $labels.instance $labels.job }} is down, not ready, or missing a shard."
          action: Call /readyz and read the server's log. If it is ready, check the token that Prometheus sends.
