"""How many replicas the load needs. Serve's own rule would add them for stalled uploads, which need none."""

from typing import Any

from ray.serve.config import AutoscalingContext

WAITING = "waiting"  # the statistic that replicas report: whole requests with no answer yet


def replicas_needed(context: AutoscalingContext) -> tuple[float, dict[str, Any]]:
    """Serve applies the bounds and the delays to this."""
    waiting = sum((context.aggregated_metrics or {}).get(WAITING, {}).values()) + (context.total_queued_requests or 0)
    return waiting / context.config.get_target_ongoing_requests(), {}
