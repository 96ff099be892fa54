"""RecTools' side of a benchmark. It runs in RecTools' own environment, and prints one line of JSON.

usage: rectools_side.py FOLDER sampled_softmax|softmax WINDOW
"""

import json
import os
import resource
import sys
import time

import pandas as pd
import torch
from pytorch_lightning import Callback, Trainer
from rectools.dataset import Dataset
from rectools.models import SASRecModel

WARM_UP, BATCHES, ASKED = 2, 8, 2000


class Stopwatch(Callback):
    def __deepcopy__(self, memo):
        return self  # RecTools copies its trainer

    def on_train_batch_start(self, trainer, module, batch, index):
        if index == WARM_UP:
            self.began, self.targets = time.process_time(), 0
        if index >= WARM_UP:
            self.targets += int((batch["y"] != 0).sum())

    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        self.ended = time.process_time()


def main(folder, loss, window):
    os.chdir(folder)
    torch.set_num_threads(1)
    events, watch = pd.read_csv("events.csv"), Stopwatch()
    dataset = Dataset.construct(events.assign(datetime=pd.to_datetime(events.index, unit="s"), weight=1))

    def trainer():
        quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
        return Trainer(max_steps=WARM_UP + BATCHES, accelerator="cpu", callbacks=[watch], **quiet)

    shape = {"n_factors": 100, "n_heads": 2, "n_blocks": 2, "session_max_len": int(window)}
    model = SASRecModel(**shape, loss=loss, n_negatives=256, batch_size=128, get_trainer_func=trainer)
    model.fit(dataset)
    users, seconds = events["user_id"].unique()[:ASKED], []
    for asked in (users, users[:1]):
        began = time.process_time()
        model.recommend(asked, dataset, k=20, filter_viewed=False)
        seconds.append(time.process_time() - began)
    result = {
        "train": watch.targets / (watch.ended - watch.began),
        "batch": len(users) / seconds[0],
        "lone_ms": seconds[1] * 1e3,
    }
    print(json.dumps(result | {"peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}))


if __name__ == "__main__":
    main(*sys.argv[1:])
