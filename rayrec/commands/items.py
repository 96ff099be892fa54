import json
from argparse import Namespace

from rayrec.artifacts.item_changes import ItemChanges, Row, apply_changes, read_changes
from rayrec.commands.shared import settings_of
from rayrec.data.preparation.attributes import read_item_rows
from rayrec.recommender import Recommender
from rayrec.workflows.deploy import Application


def main(options: Namespace) -> None:
    settings = settings_of(options.words)
    application = Application.find(settings)
    application.require_deployed()
    store, changes = application.store, ItemChanges(application.store)
    stored = read_changes(changes.files())
    if not options.file:
        for row in stored:
            print(json.dumps(row, ensure_ascii=False))
        return
    rows: list[Row] = []
    added = []
    for arm in application.history[-1].arms.values():  # the current one first, by whose attributes the file is read
        model = Recommender(store.bundle(arm.version))
        rows = rows or read_item_rows(options.file, settings.data, model.attributes)
        apply_changes(model, stored)
        before = len(model.bundle.catalogue.items)
        model.set_items(rows)  # which refuses what the replicas could not take
        added.append(len(model.bundle.catalogue.items) - before)
        del model
    changes.add(rows)
    print(
        f"Stored {len(rows):,} items, {added[0]:,} of them new. Replicas that use {store.folder} follow within seconds."
    )
