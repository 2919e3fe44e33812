# WEIR_PASSWORD=... docker compose --file deploy/compose.yml up
services:
  weir:
    build: ..
    environment:
      WEIR_ADMIN_USER: admin:${WEIR_PASSWORD:?choose a password for the user admin}
    # The address that discovery gives to consumers.
    command: weir serve --data-path /data --broadcast-address ${WEIR_HOST:-127.0.0.1}
    ports:
      - ${WEIR_HOST:-127.0.0.1}:4150-4151:4150-4151
      - ${WEIR_HOST:-127.0.0.1}:4161:4161
      - ${WEIR_HOST:-127.0.0.1}:4171:4171
      - ${WEIR_HOST:-127.0.0.1}:5672:5672
      - ${WEIR_HOST:-127.0.0.1}:50000:50000
    volumes:
      - data:/data
    restart: unless-stopped

volumes:
  data:
