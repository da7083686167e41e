services:
  api:
    build: .
    # Reaps the job process and passes signals on.
    init: true
    restart: unless-stopped
    ports:
      - "127.0.0.1:8000:8000"
    environment:
      # If unset, the first start makes a key: `docker compose exec api cat /data/admin.key`.
      TAUSERVE_ADMIN_KEY: ${TAUSERVE_ADMIN_KEY:-}
    volumes:
      - data:/data

volumes:
  data:
