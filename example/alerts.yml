# Prometheus alert rules for the metrics in Flower's /metrics. docs/flower.md describes them.
groups:
  - name: celery_crontab
    rules:
      - alert: CrontabUnreadable
        expr: celery_crontab_up == 0 or absent(celery_crontab_up)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Flower is down, or can't read the schedule from Redis

      - alert: CrontabUnhealthy
        expr: celery_crontab_problems > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The crontab has a problem with its {{ $labels.part }}; `celery-crontab status` says what"

      - alert: CrontabJobFailing
        expr: celery_crontab_failing > 0
        labels: {severity: warning}
        annotations:
          summary: "The last run of {{ $labels.name }} failed"

      - alert: CrontabSlotsMissed
        expr: increase(celery_crontab_runs_total{state="missed"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} has missed a slot"

      - alert: CrontabRunsLate
        expr: histogram_quantile(0.9, sum by (le) (rate(celery_crontab_lateness_seconds_bucket[15m]))) > 60
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of runs start more than a minute late

      # One for each job that matters, with its own period and some slack.
      - alert: CrontabNightlyJobOverdue
        expr: >
          time() - celery_crontab_last_success_timestamp_seconds{name="cleanup/cache"} > 26 * 3600
          unless celery_crontab_paused > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.name }} has not succeeded for over a day"
