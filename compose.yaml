# The example project as a production stack. docs/production.md explains it.

x-probe: &probe
  interval: 30s
  timeout: 20s
  start_period: 30s

x-app: &app
  build: .
  init: true # reaps what jobs leave behind
  restart: unless-stopped
  depends_on:
    redis: {condition: service_healthy}
  environment: &environment
    CELERY_BROKER_URL: redis://redis:6379/0
    TZ: UTC
    # Those with no value are passed on from your shell, if they are set there.
    CELERY_CRONTAB_SECRET:
    CELERY_CRONTAB_NOTIFY:
    CELERY_CRONTAB_MAIL_URL:

x-beat: &beat
  <<: *app
  stop_grace_period: 1m # @shutdown jobs get 30 s

x-worker: &worker
  <<: *app
  stop_grace_period: 11m # longer than the longest timeout in the crontab
  volumes: [var:/app/var]

services:
  redis:
    image: redis:7
    user: redis
    restart: unless-stopped
    command: redis-server --port 6379 --appendonly yes --maxmemory-policy noeviction
    volumes: [redis:/data]
    healthcheck:
      test: redis-cli -e -p 6379 ping
      interval: 2s
      start_period: 30s

  beat-1:
    <<: *beat
    command: celery -A newsroom beat -S celery_crontab.Scheduler -l INFO --enable-remote-control -n beat-1@newsroom
    healthcheck:
      <<: *probe
      test: celery -A newsroom inspect ping -t 10 -d beat-1@newsroom

  beat-2:
    <<: *beat
    command: celery -A newsroom beat -S celery_crontab.Scheduler -l INFO --enable-remote-control -n beat-2@newsroom
    healthcheck:
      <<: *probe
      test: celery -A newsroom inspect ping -t 10 -d beat-2@newsroom

  worker-1:
    <<: *worker
    command: celery -A newsroom worker -Q celery,slow -c 2 -E -l INFO -n worker-1@newsroom
    healthcheck:
      <<: *probe
      test: celery -A newsroom inspect ping -t 10 -d worker-1@newsroom

  worker-2:
    <<: *worker
    command: celery -A newsroom worker -Q celery,slow -c 2 -E -l INFO -n worker-2@newsroom
    healthcheck:
      <<: *probe
      test: celery -A newsroom inspect ping -t 10 -d worker-2@newsroom

  flower:
    <<: *app
    command: celery -A newsroom flower
    environment:
      <<: *environment
      FLOWER_ADDRESS: 0.0.0.0
      FLOWER_PORT: "5555"
      FLOWER_BASIC_AUTH: # user:password, which opens commands, output and actions on the Crontab page
    ports: ["127.0.0.1:5555:5555"]
    healthcheck:
      <<: *probe
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:5555/healthcheck')"]

volumes:
  redis:
  var:
