# For promtool test rules. The volume "fine" is near every limit and never fires.
rule_files: [../tdefs.rules.yml]
evaluation_interval: 1m
tests:
  - name: a volume that is down or gone
    interval: 1m
    input_series:
      - {series: 'up{job="tdefs",instance="fine"}', values: 1x10 0 1x20}
      - {series: 'tdefs_info{instance="fine",volume="a",version="1"}', values: 1x10 stale}
      - {series: 'tdefs_info{instance="fine",volume="a",version="2"}', values: _x12 1x20}
      - {series: 'up{job="tdefs",instance="wal"}', values: 1x10 0x20}
      - {series: 'tdefs_info{instance="wal",volume="b"}', values: 1x10 stale}
      - {series: 'up{job="tdefs",instance="dropped"}', values: 1x10 stale}
      - {series: 'tdefs_info{instance="dropped",volume="c",mountpoint="/srv/c"}', values: 1x10 stale}
      - {series: 'up{job="other",instance="other"}', values: 0x30}
    promql_expr_test:
      - expr: &firing group by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 11m
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="TdefsVolumeDown",instance="wal"}', value: 1}
          - {labels: '{alertname="TdefsVolumeGone",instance="dropped"}', value: 1}

  - name: what is urgent, and clears
    interval: 1m
    input_series:
      - {series: 'tdefs_keyring_ok{instance="fine"}', values: 1x40}
      - {series: 'tdefs_keyring_ok{instance="db"}', values: 1x9 0 1x30}
      - {series: 'tdefs_restarts_total{instance="fine"}', values: 3x9 0x30}
      - {series: 'tdefs_restarts_total{instance="db"}', values: 0x9 1x30}
      - {series: 'tdefs_errors_total{instance="fine",op="lookup",errno="ENOENT"}', values: 0+50x40}
      - {series: 'tdefs_errors_total{instance="db",op="fsync",errno="EIO"}', values: 0x9 1x30}
      - {series: 'tdefs_store_size_bytes{instance="fine"}', values: 100000000x40}
      - {series: 'tdefs_store_free_bytes{instance="fine"}', values: 11000000x40}
      - {series: 'tdefs_store_size_bytes{instance="db"}', values: 1000000000x40}
      - {series: 'tdefs_store_free_bytes{instance="db"}', values: 500000000x9 2000000 500000000x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="TdefsKeyringLost",instance="db"}', value: 1}
          - {labels: '{alertname="TdefsServerRestarted",instance="db"}', value: 1}
          - {labels: '{alertname="TdefsRequestsFailing",instance="db"}', value: 1}
          - {labels: '{alertname="TdefsSpaceExhausted",instance="db"}', value: 1}
      - expr: *firing
        eval_time: 30m

  - name: what has lasted
    interval: 1m
    input_series:
      - {series: 'tdefs_store_size_bytes{instance="db"}', values: 10000000000x1500}
      - {series: 'tdefs_store_free_bytes{instance="db"}', values: 900000000x1500}
      - {series: 'tdefs_store_inodes{instance="fine"}', values: 1000x1500}
      - {series: 'tdefs_store_free_inodes{instance="fine"}', values: 101x1500}
      - {series: 'tdefs_store_inodes{instance="db"}', values: 1000x1500}
      - {series: 'tdefs_store_free_inodes{instance="db"}', values: 99x1500}
      - {series: 'tdefs_key_age_seconds{instance="fine"}', values: 31400000+60x1500}
      - {series: 'tdefs_key_age_seconds{instance="db"}', values: 31500000+60x1500}
      - {series: 'tdefs_retired_files{instance="fine"}', values: 5x1500}
      - {series: 'tdefs_rekey_running{instance="fine"}', values: 1x1500}
      - {series: 'tdefs_retired_files{instance="db"}', values: 5x1500}
      - {series: 'tdefs_rekey_running{instance="db"}', values: 0x1500}
      - {series: 'tdefs_operation_duration_seconds_bucket{instance="fine",op="fsync",le="0.1"}', values: 0+995x1500}
      - {series: 'tdefs_operation_duration_seconds_bucket{instance="fine",op="fsync",le="1"}', values: 0+1000x1500}
      - {series: 'tdefs_operation_duration_seconds_bucket{instance="fine",op="fsync",le="+Inf"}', values: 0+1000x1500}
      - {series: 'tdefs_operation_duration_seconds_bucket{instance="db",op="early_sync",le="0.1"}', values: 0+980x1500}
      - {series: 'tdefs_operation_duration_seconds_bucket{instance="db",op="early_sync",le="1"}', values: 0+1000x1500}
      - {series: 'tdefs_operation_duration_seconds_bucket{instance="db",op="early_sync",le="+Inf"}', values: 0+1000x1500}
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
      - expr: *firing
        eval_time: 25h
        exp_samples:
          - {labels: '{alertname="TdefsSpaceLow",instance="db"}', value: 1}
          - {labels: '{alertname="TdefsInodesLow",instance="db"}', value: 1}
          - {labels: '{alertname="TdefsKeyOld",instance="db"}', value: 1}
          - {labels: '{alertname="TdefsRetiredKeyInUse",instance="db"}', value: 1}
          - {labels: '{alertname="TdefsSyncsSlow",instance="db"}', value: 1}
