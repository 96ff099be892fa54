"""GESP's frozen item vectors."""

import hashlib

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from rayrec.config.training import TrainConfig
from rayrec.data.catalogue import Shape
from rayrec.data.sessions import Sessions
from rayrec.models.gesp import GELA, EmbeddingConfig, GESPConfig
from rayrec.storage import Location
from rayrec.training.trainer import Trainer

EDGES_PER_STEP = 4096


def pretrained_vectors(
    config: GESPConfig, shape: Shape, sessions: Sessions, seed: int, device: torch.device, cache: Location | None
) -> Tensor:
    """Trials with the same embedding settings and sessions share one result through `cache`."""
    # Dropout and the window belong to the network: searching them must not repeat the pre-training.
    shared = config.model_dump(include=EmbeddingConfig.model_fields.keys() - {"item_dropout", "max_length"})
    settings = EmbeddingConfig(**shared)
    digest = hashlib.sha256(f"{settings} {seed}".encode())
    digest.update(sessions.events.items.data)
    digest.update(sessions.offsets.data)
    file = cache and cache / f"{digest.hexdigest()[:16]}.safetensors"
    if file and file.exists():
        return safetensors.torch.load(file.read())["vectors"]
    torch.manual_seed(seed)
    vectors = (_gela if settings.embedding == "gela" else _knowledge_graph)(settings, shape, sessions, seed, device)
    if file:
        file.write(safetensors.torch.save({"vectors": vectors}))
    return vectors


def _gela(config: EmbeddingConfig, shape: Shape, sessions: Sessions, seed: int, device: torch.device) -> Tensor:
    model = GELA(config, shape).to(device)
    for _ in Trainer(model, sessions, TrainConfig(epochs=config.pretrain_epochs), seed).epochs():
        pass
    return torch.from_numpy(model.host_vectors())


def _knowledge_graph(
    config: EmbeddingConfig, shape: Shape, sessions: Sessions, seed: int, device: torch.device
) -> Tensor:
    """The item graph as a knowledge graph whose one relation is "is followed by"."""
    from torch_geometric.nn import kge  # takes seconds to import, and only these variants need it

    if config.embedding == "complex":
        model = kge.ComplEx(shape.items, 1, config.dim // 2)
    else:
        model = {"transe": kge.TransE, "distmult": kge.DistMult}[config.embedding](shape.items, 1, config.dim)
    model.to(device)
    targets, items = sessions.targets(), sessions.events.items
    edges = torch.from_numpy(np.stack([items[targets - 1], items[targets]], axis=1)).long().to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, fused=True)
    for _ in range(config.pretrain_epochs):
        for step in torch.randperm(len(edges)).split(EDGES_PER_STEP):
            heads, tails = edges[step].T
            optimizer.zero_grad()
            model.loss(heads, torch.zeros_like(heads), tails).backward()
            optimizer.step()
    tables = [model.node_emb, model.node_emb_im] if config.embedding == "complex" else [model.node_emb]
    return torch.cat([table.weight.detach() for table in tables], dim=1).cpu()
