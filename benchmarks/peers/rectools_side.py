"""RecTools' side of a benchmark. It runs in RecTools' own environment, and prints one line of JSON.

usage: rectools_side.py rate|journey WINDOW sampled_softmax|softmax
"""

import json
import sys
import time

import pandas as pd
from pytorch_lightning import Callback, Trainer
from rectools.dataset import Dataset
from rectools.models import SASRecModel
from stopwatch import K, answer_times, since_launch

WARM_UP, BATCHES = 2, 8


class Steps(Callback):
    def __deepcopy__(self, memo):
        return self  # RecTools copies its trainer

    def on_train_batch_start(self, trainer, module, batch, index):
        if index == 0:
            self.prepared = since_launch()
        if index == WARM_UP:
            self.began, self.targets = time.process_time(), 0
        if index >= WARM_UP:
            self.targets += int((batch["y"] != 0).sum())

    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        self.ended = time.process_time()


def dataset_of(events):
    events = events.rename(columns={"session_id": "user_id"})
    return Dataset.construct(events.assign(datetime=pd.to_datetime(events.index, unit="s"), weight=1))


def fit(window, loss):
    steps = Steps()

    def trainer():
        quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
        return Trainer(max_steps=WARM_UP + BATCHES, accelerator="cpu", callbacks=[steps], **quiet)

    shape = {"n_factors": 100, "n_heads": 2, "n_blocks": 2, "session_max_len": window}
    model = SASRecModel(**shape, loss=loss, n_negatives=256, batch_size=128, get_trainer_func=trainer)
    return model.fit(dataset_of(pd.read_csv("events.csv"))), steps


def rate(window, loss):
    _, steps = fit(window, loss)
    return {"train": steps.targets / (steps.ended - steps.began)}


def journey(window, loss):
    started = since_launch()
    model, steps = fit(window, loss)

    def recommend(sessions):
        events = [(number, int(item)) for number, session in enumerate(sessions) for item in session]
        dataset = dataset_of(pd.DataFrame(events, columns=["session_id", "item_id"]))
        answers = model.recommend(range(len(sessions)), dataset, k=K, filter_viewed=False)
        return answers["item_id"].to_numpy().reshape(-1, K)

    return {"start_s": started, "prepare_s": steps.prepared - started} | answer_times(recommend)


if __name__ == "__main__":
    job, window, loss = sys.argv[1:]
    print(json.dumps({"rate": rate, "journey": journey}[job](int(window), loss)))
