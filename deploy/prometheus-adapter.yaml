# Values for the prometheus-adapter Helm chart: how long a chunk waits for the encoder and the search.
rules:
  custom:
    - seriesQuery: 'nv_inference_queue_duration_us{namespace!="",pod!="",model="encoder"}'
      resources:
        overrides:
          namespace: { resource: namespace }
          pod: { resource: pod }
      name: { as: delayed_fusion_queue_milliseconds }
      metricsQuery: >-
        sum by (<<.GroupBy>>)
        (rate(nv_inference_queue_duration_us{<<.LabelMatchers>>,model=~".*encoder|beam_search"}[1m]))
        / 1000 / clamp_min(sum by (<<.GroupBy>>)
        (rate(nv_inference_request_success{<<.LabelMatchers>>,model="encoder"}[1m])), 0.01)
