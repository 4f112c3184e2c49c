# Values for the prometheus-adapter Helm chart: how long a window waits for the encoder and a chunk
# for the frontend, and how much of the encoder live streams have reserved.
rules:
  custom:
    - seriesQuery: 'delayed_fusion_windows_total{namespace!="",pod!=""}'
      resources: &by-pod
        overrides:
          namespace: { resource: namespace }
          pod: { resource: pod }
      name: { as: delayed_fusion_queue_milliseconds }
      metricsQuery: >-
        1000 * sum by (<<.GroupBy>>)
        (rate(delayed_fusion_encoder_queue_seconds_total{<<.LabelMatchers>>}[1m]))
        / clamp_min(sum by (<<.GroupBy>>)
        (rate(delayed_fusion_windows_total{<<.LabelMatchers>>}[1m])), 0.01)
    - seriesQuery: 'nv_inference_queue_duration_us{model="frontend",namespace!="",pod!=""}'
      resources: *by-pod
      name: { as: delayed_fusion_frontend_queue_milliseconds }
      metricsQuery: >-
        sum by (<<.GroupBy>>)
        (rate(nv_inference_queue_duration_us{model="frontend",<<.LabelMatchers>>}[1m])) / 1000
        / clamp_min(sum by (<<.GroupBy>>)
        (rate(delayed_fusion_chunks_received_total{<<.LabelMatchers>>}[1m])), 0.01)
    - seriesQuery: 'delayed_fusion_live_load_ratio{namespace!="",pod!=""}'
      resources: *by-pod
      name: { as: delayed_fusion_live_load_ratio }
      metricsQuery: >-
        avg by (<<.GroupBy>>) (avg_over_time(delayed_fusion_live_load_ratio{<<.LabelMatchers>>}[1m]))
