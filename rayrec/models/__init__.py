"""The name-to-model table, which the user's own models join."""

import inspect
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from rayrec.config import plugins
from rayrec.errors import InputError, unknown
from rayrec.models.base import Model, Network
from rayrec.models.baselines.bert4rec import BERT4Rec
from rayrec.models.baselines.caser import Caser
from rayrec.models.baselines.counting import ItemKNN, Popular, Recent, SessionKNN
from rayrec.models.baselines.esasrec import ESASRec
from rayrec.models.baselines.fmlp import FMLPRec
from rayrec.models.baselines.fpmc import FPMC
from rayrec.models.baselines.gc_san import GCSAN
from rayrec.models.baselines.gru4rec import GRU4Rec
from rayrec.models.baselines.hgn import HGN
from rayrec.models.baselines.hrnn import HRNN
from rayrec.models.baselines.hstu import HSTU
from rayrec.models.baselines.lightsans import LightSANs
from rayrec.models.baselines.narm import NARM
from rayrec.models.baselines.parsrec import PARSRec
from rayrec.models.baselines.sasrec import SASRec
from rayrec.models.baselines.sr_gnn import SRGNN
from rayrec.models.baselines.stamp import STAMP
from rayrec.models.baselines.swiwo import SWIWO
from rayrec.models.baselines.tagnn import TAGNN
from rayrec.models.baselines.tisasrec import TiSASRec
from rayrec.models.clgnn import CLGNN
from rayrec.models.flida import Flida
from rayrec.models.gesp import GESP
from rayrec.models.pg_dsasr import PGDSASR
from rayrec.models.sr_ian import SRIAN

PAPERS: dict[str, type[Model]] = {"sr_ian": SRIAN, "gesp": GESP, "pg_dsasr": PGDSASR, "flida": Flida, "clgnn": CLGNN}
BASELINES: dict[str, type[Model]] = {
    "popular": Popular,
    "recent": Recent,
    "item_knn": ItemKNN,
    "session_knn": SessionKNN,
    "fpmc": FPMC,
    "gru4rec": GRU4Rec,
    "narm": NARM,
    "stamp": STAMP,
    "sasrec": SASRec,
    "lightsans": LightSANs,
    "sr_gnn": SRGNN,
    "tagnn": TAGNN,
    "gc_san": GCSAN,
}
# A group does not owe these a trial, so a budget or a run that was made for it before they joined still serves.
OPTIONAL: dict[str, type[Model]] = {
    "caser": Caser,
    "hgn": HGN,
    "bert4rec": BERT4Rec,
    "fmlp_rec": FMLPRec,
    "tisasrec": TiSASRec,
    "parsrec": PARSRec,
    "hrnn": HRNN,
    "swiwo_i": SWIWO,
    "hstu": HSTU,
    "esasrec": ESASRec,
}
BASELINES |= OPTIONAL
MODELS = PAPERS | BASELINES
GROUPS = {"papers": PAPERS, "baselines": BASELINES, "all": MODELS}


@dataclass(frozen=True)
class Plugin:
    """One of the user's models."""

    model: type[Model]
    module: str  # which registered it
    space: dict[str, Any]
    default: dict[str, Any]


PLUGINS: dict[str, Plugin] = {}


def register(
    name: str, model: type[Model], space: Mapping[str, Any] | None = None, default: Mapping[str, Any] | None = None
) -> None:
    """Add a model, under a name that every command then takes.

    `space` has the ranges to search, such as `{"model.layers": [1, 2]}`, beside those that all networks share.
    `default` changes defaults, such as `{"train.lr": 0.001}`.
    """
    if not (isinstance(name, str) and re.fullmatch(r"[a-z][a-z0-9_]*", name)):
        raise InputError(f"A model's name has lower-case letters, digits and underscores, unlike {name!r}.")
    if not (isinstance(model, type) and issubclass(model, Model)):
        raise InputError(f"The model {name!r} must be a class that extends rayrec.models.base.Network or Model.")
    caller = inspect.stack(0)[1]
    module = caller.frame.f_globals.get("__name__", "__main__")
    if name in (*PAPERS, *BASELINES, *GROUPS, "model", "train") or (name in PLUGINS and PLUGINS[name].module != module):
        raise InputError(f"The name {name!r} is taken by {PLUGINS[name].module if name in PLUGINS else 'rayrec'}.")
    _add(name, Plugin(model, module, dict(space or {}), dict(default or {})))
    if caller.function == "<module>" and module != "__main__":
        plugins.REGISTRATIONS[name] = partial(plugins.import_plugins, [module])


def _add(name: str, plugin: Plugin) -> None:
    """A model of a script or a notebook cannot be imported, so Ray sends the class itself."""
    MODELS[name], PLUGINS[name] = plugin.model, plugin
    plugins.REGISTRATIONS[name] = partial(_add, name, plugin)


def has_model(name: str) -> bool:
    if name not in MODELS:
        plugins.import_plugins_of_environment()
    if name not in MODELS and name in plugins.FAILURES:
        raise InputError(f"{plugins.FAILURES[name]} Install it on every node, or put it in the job's working folder.")
    return name in MODELS


def model_class(name: str) -> type[Model]:
    if not has_model(name):
        raise unknown("model", name, MODELS)
    return MODELS[name]


def is_network(name: str) -> bool:
    return issubclass(model_class(name), Network)


def model_names(selection: str) -> list[str]:
    """The models meant by a comma-separated list of names and groups."""
    plugins.import_plugins_of_environment()
    names: list[str] = []
    for word in selection.replace(" ", "").split(","):
        if word not in MODELS and word not in GROUPS:
            raise unknown("model", word, [*MODELS, *GROUPS])
        names += GROUPS.get(word, [word])
    return list(dict.fromkeys(names))


def required_names(selection: str) -> list[str]:
    """Those of `model_names` that a number of trials must suffice for."""
    named = selection.replace(" ", "").split(",")
    return [name for name in model_names(selection) if name in named or name not in OPTIONAL]
