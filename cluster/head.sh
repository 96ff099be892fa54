#!/usr/bin/env bash
# A Ray head on this machine's loopback, for `ray job submit`. Ctrl-C ends it. Arguments go to `ray start`.
set -euo pipefail

export RAYREC_STORAGE=${RAYREC_STORAGE:-$HOME/rayrec-runs}
export RAY_SERVE_THROUGHPUT_OPTIMIZED=1 RAY_SERVE_ENABLE_HA_PROXY=1
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0
# Without this file a head probes cloud metadata addresses, even with usage stats off.
[ -e ~/ray_bootstrap_config.yaml ] || echo '{}' >~/ray_bootstrap_config.yaml

ray get-auth-token --generate >/dev/null
exec ray start --head --block "$@"
