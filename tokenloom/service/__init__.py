"""What the flows run on: the embedded Prefect server, and `tokenloom serve` with its deployments and forms."""

import tokenloom.tasks  # noqa: F401  # which turns Prefect's telemetry off before Prefect is imported
