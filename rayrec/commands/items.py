import json
from argparse import Namespace

from rayrec.artifacts.item_changes import ItemChanges, apply_changes, read_changes
from rayrec.commands.shared import settings_of
from rayrec.data.preparation.attributes import read_item_rows
from rayrec.errors import InputError
from rayrec.recommender import Recommender
from rayrec.workflows.deploy import Application


def main(options: Namespace) -> None:
    settings = settings_of(options.words)
    application = Application.find(settings)
    store, changes = application.store, ItemChanges(application.store)
    if not application.history:
        raise InputError(
            f"Nothing has been deployed from {store.folder}. Give the storage= and serve.app= of the server."
        )
    stored = read_changes(changes.files())
    if not options.file:
        for row in stored:
            print(json.dumps(row, ensure_ascii=False))
        return
    models = [Recommender(store.bundle(arm.version)) for arm in application.history[-1].arms.values()]
    rows = read_item_rows(options.file, settings.data, models[0].attributes)
    for model in reversed(models):
        apply_changes(model, stored)
        before = len(model.bundle.catalogue.items)
        model.set_items(rows)  # which refuses what the replicas could not take
    changes.add(rows)
    new = len(model.bundle.catalogue.items) - before
    print(f"Stored {len(rows):,} items, {new:,} of them new. Replicas that use {store.folder} follow within seconds.")
