"""The runners, their workers, and the Prefect tasks."""

import os

# Prefect and the hub's client read these on import.
TELEMETRY_OFF = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
}

for _name, _value in TELEMETRY_OFF.items():
    os.environ.setdefault(_name, _value)  # a user's own choice stands
