"""The name-to-model table."""

from rayrec.errors import unknown
from rayrec.models.base import Model
from rayrec.models.baselines.counting import ItemKNN, Popular, Recent, SessionKNN
from rayrec.models.baselines.fpmc import FPMC
from rayrec.models.baselines.gc_san import GCSAN
from rayrec.models.baselines.gru4rec import GRU4Rec
from rayrec.models.baselines.lightsans import LightSANs
from rayrec.models.baselines.narm import NARM
from rayrec.models.baselines.sasrec import SASRec
from rayrec.models.baselines.sr_gnn import SRGNN
from rayrec.models.baselines.stamp import STAMP
from rayrec.models.baselines.tagnn import TAGNN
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
MODELS = PAPERS | BASELINES
GROUPS = {"papers": PAPERS, "baselines": BASELINES, "all": MODELS}


def model_names(selection: str) -> list[str]:
    """The models meant by a comma-separated list of names and groups."""
    names: list[str] = []
    for word in selection.replace(" ", "").split(","):
        if word not in MODELS and word not in GROUPS:
            raise unknown("model", word, [*MODELS, *GROUPS])
        names += GROUPS.get(word, [word])
    return list(dict.fromkeys(names))
