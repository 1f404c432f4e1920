# Counts are summed over replicas before any ratio is taken.
# `increase` passes over a series' first sample, so a series under an hour old counts in full.
# The level `window` is one model version of one stream.
groups:
  - name: streamcoco-accuracy
    rules:
      - record: window:streamcoco_items:increase1h
        expr: sum by (job, stream, model_version) (increase(streamcoco_items_total[1h]))
      - record: window:streamcoco_feedback:increase1h
        expr: |
          sum by (job, stream, model_version) (
            (streamcoco_feedback_total unless last_over_time(streamcoco_feedback_total[1d] offset 1h))
            or increase(streamcoco_feedback_total[1h]))
      - record: window:streamcoco_samples:increase1h
        expr: |
          sum by (job, stream, model_version) (
            (streamcoco_samples_total unless last_over_time(streamcoco_samples_total[1d] offset 1h))
            or increase(streamcoco_samples_total[1h]))
      - record: window:streamcoco_broken:increase1h
        expr: |
          sum by (job, stream, model_version) (
            (streamcoco_broken_total unless last_over_time(streamcoco_broken_total[1d] offset 1h))
            or increase(streamcoco_broken_total[1h]))
      # While this is above zero, the counters hold unfair samples, or are catching up.
      - record: window:streamcoco_withdrawn_samples:max1h
        expr: max by (job, stream, model_version) (max_over_time(streamcoco_withdrawn_samples[1h]))
      - record: window_source:streamcoco_accuracy:ratio1h
        expr: |
          sum by (job, stream, model_version, source) (
            (streamcoco_correct_total unless last_over_time(streamcoco_correct_total[1d] offset 1h))
            or increase(streamcoco_correct_total[1h]))
          / ignoring (source) group_left () (
            window:streamcoco_feedback:increase1h > 0
            unless window:streamcoco_withdrawn_samples:max1h > 0)
      - record: window:streamcoco_samples_per_item:ratio
        expr: |
          sum by (job, stream, model_version) (streamcoco_samples_total)
          / (sum by (job, stream, model_version) (streamcoco_items_total) > 0)

  - name: streamcoco-health
    rules:
      - record: stream:streamcoco_items:rate5m
        expr: sum by (job, stream) (rate(streamcoco_items_total[5m]))
      - record: stream:streamcoco_latency_seconds:p99_5m
        expr: |
          histogram_quantile(0.99,
            sum by (job, stream, le) (rate(streamcoco_stage_seconds_bucket{stage="total"}[5m])))
      # Calls to routes that do not exist are a prober's or a browser's, not a client's.
      - record: job:streamcoco_refused:rate5m
        expr: |
          sum by (job) (
            rate(streamcoco_http_refusals_total{reason!~"not_found|method_not_allowed"}[5m]))
      - record: job:streamcoco_answered:rate5m
        expr: sum by (job) (rate(streamcoco_http_requests_total{status=~"2.."}[5m]))
