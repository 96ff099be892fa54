"""rayrec's side of `journey`, in a fresh process like the peers'. It prints one line of JSON.

usage: rayrec_side.py journey WINDOW MODEL
"""

import json
import sys

from stopwatch import K, answer_times, since_launch

import rayrec
from rayrec.artifacts.bundle import Bundle
from rayrec.config.data import DataConfig
from rayrec.data.preparation.cache import Preparation
from rayrec.models.recipe import Recipe
from rayrec.storage import Location
from rayrec.training.fitting import Fitting

BATCHES = 8


def journey(window, name):
    started = since_launch()
    config = DataConfig(path="events.csv")
    fold = Preparation.check(config, Location.of("storage")).shards().fold(None)
    recipe = Recipe.of(name, {"model.max_length": window, "model.layers": 2})
    trainer = Fitting(recipe, fold.catalogue, fold.train).trainer
    prepared = since_launch()
    trainer.feed.batches.shuffle()
    for _ in range(BATCHES):
        trainer.step(trainer.feed.batches)
    Bundle(recipe, fold.catalogue, trainer.model).save(Location.of("bundle"))
    model = rayrec.load("bundle")

    def recommend(sessions):
        return [answer.items for answer in model.recommend_batch(sessions, K)]

    return {"start_s": started, "prepare_s": prepared - started} | answer_times(recommend)


if __name__ == "__main__":
    print(json.dumps(journey(int(sys.argv[2]), sys.argv[3])))
