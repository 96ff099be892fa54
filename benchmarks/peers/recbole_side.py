"""RecBole's side of a benchmark. It runs in RecBole's own environment, and prints one line of JSON.

usage: recbole_side.py FOLDER MODEL rate|accuracy WINDOW
"""

import itertools
import json
import logging
import os
import resource
import sys
import time

import torch
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.utils import get_model, get_trainer, init_seed

RATE_BATCHES, PATIENCE, MAX_EPOCHS = 8, 2, 20


def main(folder, name, job, window):
    os.chdir(folder)  # RecBole writes logs and checkpoints into the working folder
    sys.argv = sys.argv[:1]  # and reads settings from the command line
    torch.set_num_threads(1)
    logging.disable(logging.CRITICAL)
    settings = {
        "data_path": ".",
        "USER_ID_FIELD": "session_id",
        "load_col": None,
        "benchmark_filename": ["train", "valid", "valid"],
        "alias_of_item_id": ["item_id_list"],
        "MAX_ITEM_LIST_LENGTH": int(window),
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
        settings["train_neg_sample_args"] = None
    config = Config(name, "log", config_dict=settings)
    init_seed(0, True)
    train, valid, _ = data_preparation(config, create_dataset(config))
    model = get_model(name)(config, train.dataset)
    trainer = get_trainer(config["MODEL_TYPE"], name)(config, model)
    result = rates(trainer, train, valid) if job == "rate" else accuracy(trainer, train, valid)
    print(json.dumps(result | {"peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}))


def rates(trainer, train, valid):
    batches = list(itertools.islice(train, 2 + RATE_BATCHES))
    trainer._train_epoch(batches[:2], 0)
    began = time.process_time()
    trainer._train_epoch(batches[2:], 0)
    trained = time.process_time()
    trainer.evaluate(valid, load_best_model=False)
    return {
        "train": sum(map(len, batches[2:])) / (trained - began),
        "evaluate": len(valid.dataset) / (time.process_time() - trained),
    }


def accuracy(trainer, train, valid):
    """The epoch with the best validation MRR@20, and the training time up to it."""
    epochs, seconds = [], 0
    for epoch in range(MAX_EPOCHS):
        began = time.process_time()
        trainer._train_epoch(train, epoch)
        seconds += time.process_time() - began
        scores = trainer.evaluate(valid, load_best_model=False)
        epochs.append({key: float(value) for key, value in scores.items()} | {"seconds": seconds, "epoch": epoch + 1})
        best = max(epochs, key=lambda one: one["mrr@20"])
        if len(epochs) - best["epoch"] >= PATIENCE:
            break
    return best


if __name__ == "__main__":
    main(*sys.argv[1:])
