# Prometheus alert rules for tdefs. List this file under rule_files, and scrape
# every volume, the WAL archive's too, in a job named tdefs.
groups:
  - name: tdefs
    rules:
      - alert: TdefsVolumeDown
        expr: up{job="tdefs"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The tdefs volume at {{ $labels.instance }} is down."
          action: "Run 'tdefs status' on its host. While a WAL archive's volume is down, pg_wal fills."

      # For a target that service discovery has dropped. It clears after an hour.
      - alert: TdefsVolumeGone
        expr: >
          group by (instance, volume, mountpoint) (last_over_time(tdefs_info[1h]))
          unless on (volume) tdefs_info
          unless on (instance) up{job="tdefs"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The tdefs volume on {{ $labels.mountpoint }} is no longer scraped."
          action: "If it was not unmounted on purpose, mount it again."

      - alert: TdefsKeyringLost
        expr: tdefs_keyring_ok == 0
        labels: {severity: critical}
        annotations:
          summary: "The keyring of {{ $labels.instance }} is missing or damaged."
          action: "Run 'tdefs status' for the cause, then 'tdefs key restore'. Without a keyring, all data is lost."

      - alert: TdefsServerRestarted
        expr: increase(tdefs_restarts_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The server of {{ $labels.instance }} died and was replaced."
          action: "The mount stayed up. See the tdefs log and the kernel's log for the cause."

      - alert: TdefsRequestsFailing
        expr: sum without (op) (increase(tdefs_errors_total{errno=~"EIO|ENOSPC|EDQUOT"}[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "Requests to {{ $labels.instance }} fail with {{ $labels.errno }}."
          action: "The disk is full or failing, or a file is damaged. The tdefs log names the file."

      - alert: TdefsSyncsSlow
        expr: >
          histogram_quantile(0.99,
            sum without (op) (rate(tdefs_operation_duration_seconds_bucket{op=~"fsync|early_sync"}[5m]))) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of the syncs on {{ $labels.instance }} take more than 100 ms."
          action: "Commits wait for these. Look at the load on the store's disk."

      - alert: TdefsSpaceLow
        expr: tdefs_store_free_bytes / tdefs_store_size_bytes < 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} has under 10% free."
          action: "Free some space, or grow the file system."

      - alert: TdefsSpaceExhausted
        expr: tdefs_store_free_bytes < 64 * 1024 * 1024 and tdefs_store_free_bytes / tdefs_store_size_bytes < 0.1
        labels: {severity: critical}
        annotations:
          summary: "The disk of {{ $labels.instance }} has under 64 MiB free."
          action: "Free some space now: the database stops when it cannot write its log."

      - alert: TdefsInodesLow
        expr: tdefs_store_free_inodes / tdefs_store_inodes < 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} has under 10% of its inodes free."
          action: "Delete some files, or grow the file system."

      - alert: TdefsKeyOld
        expr: tdefs_key_age_seconds > 365 * 24 * 3600
        labels: {severity: info}
        annotations:
          summary: "The current key of {{ $labels.instance }} is over a year old."
          action: "Run 'tdefs rekey'."

      - alert: TdefsRetiredKeyInUse
        expr: tdefs_retired_files > 0 and tdefs_rekey_running == 0
        for: 1d
        labels: {severity: info}
        annotations:
          summary: "Files of {{ $labels.instance }} are still under a retired key."
          action: "Run 'tdefs rekey' to finish the rotation."
