"""Search on the demo shop, serve the winner, fetch one recommendation over HTTP, and stop."""

import signal
import subprocess
import sys
from pathlib import Path

tune = [
    sys.executable,
    "-u",
    "-m",
    "rayrec.tune",
    "sr_ian",
    "search.trials=2",
    "search.time_budget_s=75",
    "train.epochs=2",
    "deploy=true",
    *sys.argv[1:],
]
with subprocess.Popen(tune, stdout=subprocess.PIPE, text=True) as server:
    for line in server.stdout:
        print(line, end="", flush=True)
        if line.startswith("Serving"):
            try:
                print("\nAfter mugs-3 and mugs-7, over HTTP:", flush=True)
                url = line.split()[-1].removesuffix("/recommend")
                subprocess.run(
                    [sys.executable, Path(__file__).with_name("client.py"), "--url", url, "mugs-3", "mugs-7"],
                    check=True,
                )
            finally:
                server.send_signal(signal.SIGINT)
                server.communicate()
            break
sys.exit(server.returncode)
