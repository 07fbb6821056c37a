# alcove, and an app in a second container:
#
#     echo "ALCOVE_API_KEY=e2b_$(openssl rand -hex 20)" >.env
#     docker compose up -d alcove
#     docker compose run --rm app        # runs ./example.py

services:
  alcove:
    image: alcove:latest
    privileged: true # It attaches loop devices, mounts filesystems, and makes namespaces and cgroups.
    environment:
      ALCOVE_API_KEY: ${ALCOVE_API_KEY:?put it in .env}
    ports:
      - 127.0.0.1:4780:4780
    volumes:
      - data:/var/lib/alcove
      - cache:/var/cache/alcove
    ulimits:
      nofile: 1048576
    restart: unless-stopped
    stop_grace_period: 15m # A stop saves every sandbox's memory, and ends as soon as that is done.
    healthcheck:
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:4780/ready"]
      interval: 5s
      start_period: 30m # The first start builds the template "base".

  app:
    image: python:3-slim
    profiles: [app]
    depends_on:
      alcove:
        condition: service_healthy
    environment:
      E2B_API_KEY: ${ALCOVE_API_KEY}
      E2B_API_URL: http://alcove:4780
      E2B_SANDBOX_URL: http://alcove:4780
      E2B_VOLUME_API_URL: http://alcove:4780
    volumes:
      - ./example.py:/example.py:ro
    command: [sh, -c, "pip install --quiet e2b && python /example.py"]

volumes:
  data:
  cache:
