services:
  serving:
    image: tensorflow/serving:2.20.0
    platform: linux/amd64 # The image is built for no other.
    # The server has no authentication and no limit on a request's size. Put a proxy that has
    # both in front of it, rather than opening these ports to other machines.
    ports:
      - 127.0.0.1:8500:8500 # gRPC
      - 127.0.0.1:8501:8501 # REST and metrics
    volumes:
      - .:/models:ro
    command:
      - --model_config_file=/models/models.config
      - --model_config_file_poll_wait_seconds=60
      - --monitoring_config_file=/models/monitoring.config
      # The server's default. A batch of a few hundred images on a CPU exceeds it.
      - --rest_api_timeout_in_ms=30000
      # Read batching.config first.
      # - --enable_batching=true
      # - --batching_parameters_file=/models/batching.config
    restart: unless-stopped
