"""What every side of `journey` times in the same way. It needs only the standard library."""

import json
import os
import time
from pathlib import Path

K, LONE, BATCH = 20, 200, 256


def since_launch():
    return time.time() - float(os.environ["LAUNCHED"])


def answer_times(recommend):
    """`recommend` takes sessions of the log's own item ids, and returns the best `K` ids for each."""
    sessions = json.loads(Path("sessions.json").read_text())

    def seconds_each(asked, size):
        recommend(asked[:size])
        began = time.process_time()
        for start in range(0, len(asked), size):
            answers = recommend(asked[start : start + size])
            assert len(answers[-1]) == K
        return (time.process_time() - began) / len(asked)

    return {"lone_ms": 1e3 * seconds_each(sessions[:LONE], 1), "batched_ms": 1e3 * seconds_each(sessions, BATCH)}
