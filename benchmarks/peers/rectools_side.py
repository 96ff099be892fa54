"""RecTools' side of a benchmark. It runs in RecTools' own environment, and prints one line of JSON.

usage: rectools_side.py rate|journey|accuracy WINDOW sampled_softmax|softmax [sasrec|bert4rec|hstu|esasrec]
"""

import json
import sys
import time
from functools import partial

import numpy as np
import pandas as pd
from pytorch_lightning import Callback, Trainer, seed_everything
from rectools.dataset import Dataset
from rectools.models import BERT4RecModel, HSTUModel, SASRecModel
from rectools.models.nn.transformers.ligr import LiGRLayers
from stopwatch import K, answer_times, since_launch

WARM_UP, BATCHES = 2, 8
EPOCHS_PER_LOOK, PATIENCE = 10, 2
QUIET = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
MODELS = {
    "sasrec": SASRecModel,
    "bert4rec": BERT4RecModel,
    "hstu": HSTUModel,
    "esasrec": partial(SASRecModel, transformer_layers_type=LiGRLayers),
}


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


def fit(window, loss, name="sasrec"):
    steps = Steps()

    def trainer():
        return Trainer(max_steps=WARM_UP + BATCHES, accelerator="cpu", callbacks=[steps], **QUIET)

    shape = {"n_factors": 100, "n_heads": 2, "n_blocks": 2, "session_max_len": window}
    model = MODELS[name](**shape, loss=loss, n_negatives=256, batch_size=128, get_trainer_func=trainer)
    return model.fit(dataset_of(pd.read_csv("events.csv"))), steps


def rate(window, loss, name="sasrec"):
    _, steps = fit(window, loss, name)
    return {"train": steps.targets / (steps.ended - steps.began)}


def accuracy(window, loss, name):
    """Leave-one-out NDCG@10 on `ratings.csv`, which is in order, at the epoch that is best on validation."""
    seed_everything(0)
    log = pd.read_csv("ratings.csv").set_axis(["user_id", "item_id", "datetime"], axis=1)
    log = log.assign(datetime=pd.to_datetime(log["datetime"], unit="s"), weight=1)
    from_end = log.groupby("user_id").cumcount(ascending=False)

    def ndcg(held_out):
        targets = log[from_end == held_out]
        # HSTU is trained on each target's time, so it is told that, which rayrec is not.
        context = targets.drop(columns="item_id") if model.require_recommend_context else None
        known = Dataset.construct(log[from_end > held_out])
        lists = model.recommend(targets["user_id"], known, k=10, filter_viewed=True, context=context)
        return float((1 / np.log2(lists.merge(targets, on=["user_id", "item_id"])["rank"] + 1)).sum() / len(targets))

    def trainer():
        return Trainer(accelerator="cpu", **QUIET)

    shape = {"n_factors": 64, "n_heads": 2, "n_blocks": 2, "session_max_len": window}
    model = MODELS[name](**shape, loss=loss, n_negatives=256, batch_size=32, lr=3e-3, get_trainer_func=trainer)
    train, looks, seconds = Dataset.construct(log[from_end > 1]), [], 0
    while not looks or len(looks) - 1 - np.argmax([look["valid"] for look in looks]) < PATIENCE:
        began = time.process_time()
        model.fit_partial(train, EPOCHS_PER_LOOK, EPOCHS_PER_LOOK)
        seconds += time.process_time() - began
        epochs = EPOCHS_PER_LOOK * (len(looks) + 1)
        looks.append({"valid": ndcg(1), "test": ndcg(0), "epochs": epochs, "seconds": seconds})
        print(name, epochs, looks[-1]["valid"], seconds, file=sys.stderr, flush=True)
    return max(looks, key=lambda look: look["valid"])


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
    job, window, *choices = sys.argv[1:]
    print(json.dumps({"rate": rate, "journey": journey, "accuracy": accuracy}[job](int(window), *choices)))
