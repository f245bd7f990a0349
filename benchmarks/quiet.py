"""The environment in which a benchmark sends no telemetry and probes no metadata address."""

from tokenloom.tasks import TELEMETRY_OFF

QUIET = TELEMETRY_OFF | {"AWS_EC2_METADATA_DISABLED": "true", "LITDATA_DISABLE_VERSION_CHECK": "1"}
