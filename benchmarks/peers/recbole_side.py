"""RecBole's side of a benchmark. It runs in RecBole's own environment, and prints one line of JSON.

usage: recbole_side.py rate|cuda_rate|accuracy|journey WINDOW MODEL
"""

import itertools
import json
import logging
import sys
import time

import numpy as np
import torch
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.data.interaction import Interaction
from recbole.utils import get_model, get_trainer, init_seed
from stopwatch import K, answer_times, since_launch

RATE_BATCHES = 8
PATIENCE, MIN_SECONDS = 2, 120  # STAMP's first epochs are flat
PREFIXES = {"benchmark_filename": ["train", "valid", "valid"], "alias_of_item_id": ["item_id_list"]}


def build(window, name, settings):
    shared = {
        "data_path": ".",
        "USER_ID_FIELD": "session_id",
        "load_col": None,
        "MAX_ITEM_LIST_LENGTH": window,
        "embedding_size": 100,
        "hidden_size": 100,
        "train_batch_size": 512,
        "eval_batch_size": 512,
        "metrics": ["Recall", "MRR"],
        "topk": [20],
        "valid_metric": "MRR@20",
        "use_gpu": False,
        "show_progress": False,
    }
    if name != "FPMC":  # which has a pairwise loss only
        shared["train_neg_sample_args"] = None
    config = Config(name, "log", config_dict=shared | settings)
    init_seed(0, True)
    train, valid, _ = data_preparation(config, create_dataset(config))
    return get_trainer(config["MODEL_TYPE"], name)(config, get_model(name)(config, train.dataset)), train, valid


def rate(window, name, settings=PREFIXES, clock=time.process_time, timed_batches=RATE_BATCHES):
    trainer, train, valid = build(window, name, settings)
    batches = list(itertools.islice(train, 2 + timed_batches))
    trainer._train_epoch(batches[:2], 0)
    began = clock()
    trainer._train_epoch(batches[2:], 0)
    trained = clock()
    trainer.evaluate(valid, load_best_model=False)
    return {
        "train": sum(map(len, batches[2:])) / (trained - began),
        "evaluate": len(valid.dataset) / (clock() - trained),
    }


def cuda_rate(window, name):
    """By the wall clock. RecBole reads each batch's loss, so it has always waited for the GPU."""
    return rate(window, name, PREFIXES | {"use_gpu": True}, time.perf_counter, timed_batches=60)


def accuracy(window, name):
    """The epoch with the best validation MRR@20, and the training time up to it."""
    trainer, train, valid = build(window, name, PREFIXES)
    epochs, seconds = [], 0
    while True:
        began = time.process_time()
        trainer._train_epoch(train, len(epochs))
        seconds += time.process_time() - began
        scores = {key: float(value) for key, value in trainer.evaluate(valid, load_best_model=False).items()}
        epochs.append(scores | {"seconds": seconds, "epoch": len(epochs) + 1})
        best = max(epochs, key=lambda one: one["mrr@20"])
        if len(epochs) - best["epoch"] >= PATIENCE and seconds > MIN_SECONDS:
            return best


def journey(window, name):
    started = since_launch()
    trainer, train, _ = build(window, name, {})
    prepared, model, dataset = since_launch(), trainer.model, train.dataset
    trainer._train_epoch(list(itertools.islice(train, RATE_BATCHES)), 0)
    model.eval()

    @torch.inference_mode()
    def recommend(sessions):
        """RecBole has no call for a new session, so this goes straight to the model."""
        rows = [torch.tensor(dataset.token2id("item_id", session[-window:])) for session in sessions]
        padded, lengths = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True), torch.tensor(list(map(len, rows)))
        scores = model.full_sort_predict(Interaction({"item_id_list": padded, "item_length": lengths}))
        return dataset.id2token("item_id", scores.topk(K).indices)

    return {"start_s": started, "prepare_s": prepared - started} | answer_times(recommend)


if __name__ == "__main__":
    job, window, name = sys.argv[1:]
    del sys.argv[1:]  # RecBole would read them as settings
    np.float_, np.complex_, np.unicode_ = np.float64, np.complex128, np.str_  # RecBole uses what NumPy 2 removed
    logging.disable(logging.CRITICAL)
    print(
        json.dumps(
            {"rate": rate, "cuda_rate": cuda_rate, "accuracy": accuracy, "journey": journey}[job](int(window), name)
        )
    )
