"""A bundle: all that is needed to recommend, with no pickle and no need for the data.

Files are named by their checksum and `manifest.json` is replaced last, in one step. A folder therefore always holds
one whole bundle, on an object store too.
"""

import hashlib
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import pydantic_core
import safetensors.torch
import torch
from pydantic import BaseModel, Field, ValidationError

from rayrec.artifacts import migrations
from rayrec.config.plugins import missing_plugin
from rayrec.data.attributes import Attributes, parquet_bytes
from rayrec.data.catalogue import Catalogue, HashedVocabulary, Shape, vocabulary_for
from rayrec.data.context import Context
from rayrec.devices import CPU
from rayrec.errors import InputError
from rayrec.formats import FORMAT, Document, migrated, read_document
from rayrec.models import PLUGINS, has_model
from rayrec.models.base import Model, Network, load_weights
from rayrec.models.recipe import Recipe
from rayrec.pipeline import Pipeline
from rayrec.reranking.features import FEATURE_NAMES
from rayrec.reranking.network import Reranker
from rayrec.retrieval.index import Index
from rayrec.storage import Location

MANIFEST, INDEX = "manifest.json", "index.safetensors"
CONTENT_FILE = re.compile(r"\w+-[0-9a-f]{16}\.(safetensors|parquet)")


class Training(BaseModel, frozen=True):
    """What a tested or refreshed bundle learned from, and how well."""

    fingerprint: str = ""
    events: int = 0
    synthetic: bool = False
    epochs: int = 0
    score: float = 0  # the search's metric in the test: of the model alone, on items that it knew
    events_when_retrained: int | None = None  # the log's size at the last training from nothing, if not `events`


class Manifest(BaseModel):
    format: int = FORMAT
    model: str
    plugin: str | None = None  # the module that registered a user's model. It is only ever named, never imported
    params: dict[str, Any]
    seed: int
    shape: Shape
    last_time: int
    context: Context = Context()
    exclude_seen: bool
    features: list[str] | None  # those that the reranker reads, if there is one
    first_features: list[str] | None = None  # those that it reads for a list from no clicks, if it makes one
    reorders: bool = True  # it also changes the lists within sessions
    training: Training
    files: dict[str, str]  # SHA-256 by content: "weights.safetensors" is stored as "weights-CHECKSUM.safetensors"
    stored: Document | None = Field(None, exclude=True)  # the file as it was read, before any migration

    @classmethod
    def read(cls, folder: Location) -> "Manifest":
        try:
            stored = read_document(folder / MANIFEST)
            manifest = cls(**migrated(stored, migrations.BUNDLE), stored=stored)
        except (ValidationError, KeyError, FileNotFoundError):
            raise InputError(f"{folder / MANIFEST} is not a bundle's manifest.") from None
        if not manifest.plugin and not has_model(manifest.model):
            raise InputError(f"{folder} holds the model {manifest.model!r}, which this rayrec lacks. Upgrade rayrec.")
        if unknown := {*(manifest.features or ()), *(manifest.first_features or ())} - set(FEATURE_NAMES):
            raise InputError(f"{folder} needs the feature {min(unknown)!r}, which this rayrec lacks. Upgrade rayrec.")
        return manifest

    @property
    def document(self) -> Document:
        """What `manifest.json` holds. A copy keeps the original's, so that no migration changes a version."""
        return self.stored or self.model_dump(mode="json")

    @property
    def version(self) -> str:
        """A bundle that has forgotten a user states the version that it had, which its releases know it by."""
        return self.document.get("version") or hashlib.sha256(pydantic_core.to_json(self.document)).hexdigest()[:12]

    def file_name(self, content: str) -> str:
        return content.replace(".", f"-{self.files[content][:16]}.")

    def read_files(self, folder: Location, but: Collection[str] = ()) -> dict[str, bytes]:
        contents = {}
        for content in (content for content in self.files if content not in but):
            contents[content] = (file := self._file(folder, content)).read()
            self._require_checksum(content, hashlib.sha256(contents[content]).hexdigest(), file)
        return contents

    def load_into(self, module: torch.nn.Module, folder: Location, content: str) -> None:
        """Weights are mapped and copied into place, so that a large catalogue's are never held twice."""
        file = self._file(folder, content)
        with file.on_disk() as path, path.open("rb") as stream:
            self._require_checksum(content, hashlib.file_digest(stream, "sha256").hexdigest(), file)
            mapped, parameters = safetensors.torch.load_file(path), dict(module.named_parameters())
            load_weights(module, {name: one if name in parameters else one.clone() for name, one in mapped.items()})

    def _file(self, folder: Location, content: str) -> Location:
        if not (file := folder / self.file_name(content)).exists():
            raise InputError(f"{file} is missing, so the bundle is damaged.")
        return file

    def _require_checksum(self, content: str, found: str, file: Location) -> None:
        if found != self.files[content]:
            raise InputError(f"{file} is damaged: its checksum is not the manifest's.")

    def write(self, folder: Location, contents: dict[str, bytes]) -> None:
        """Replace whatever bundle is in the folder, a damaged one too."""
        for content, data in contents.items():
            (folder / self.file_name(content)).write(data)
        (folder / MANIFEST).write_json(self.document)
        listed = set(map(self.file_name, self.files))
        for file in folder.children():
            if CONTENT_FILE.fullmatch(file.name) and file.name not in listed:
                file.remove()


@dataclass(frozen=True)
class Bundle:
    recipe: Recipe
    catalogue: Catalogue
    model: Model
    reranker: Reranker | None = None
    exclude_seen: bool = False
    training: Training = Training()
    index: Index | None = None

    @property
    def pipeline(self) -> Pipeline:
        return Pipeline(
            self.model, self.catalogue.popularity, self.reranker, self.exclude_seen, self.catalogue.trending, self.index
        )

    def save(self, folder: Location) -> Manifest:
        contents, reranker = self.contents(), self.reranker
        manifest = Manifest(
            model=self.recipe.name,
            plugin=PLUGINS[self.recipe.name].module if self.recipe.name in PLUGINS else None,
            params=self.recipe.values(),
            seed=self.recipe.seed,
            shape=self.catalogue.shape,
            last_time=self.catalogue.last_time,
            context=self.catalogue.context,
            exclude_seen=self.exclude_seen,
            features=reranker.features if reranker else None,
            first_features=reranker.first.features if reranker and reranker.first else None,
            reorders=reranker.reorders if reranker else True,
            training=self.training,
            files=checksums(contents),
        )
        manifest.write(folder, contents)
        return manifest

    def contents(self) -> dict[str, bytes]:
        catalogue = self.catalogue
        reads_users = self.model.reads_users or (self.reranker is not None and self.reranker.visits is not None)
        user_ids = catalogue.users.ids if reads_users else catalogue.users.ids[:0]
        contents = {
            "weights.safetensors": _safetensors(self.model),
            "items.parquet": _parquet(id=catalogue.items.ids, clicks=catalogue.popularity, trending=catalogue.trending),
            "users.parquet": _parquet(id=user_ids),
        } | catalogue.attributes.to_files()
        if self.reranker is not None:
            contents["reranker.safetensors"] = _safetensors(self.reranker)
        if self.index is not None:
            contents[INDEX] = self.index.to_bytes()
        return contents

    @classmethod
    def load(cls, folder: Location, device: torch.device = CPU, exact: bool = False) -> "Bundle":
        """With `exact`, any index is left out."""
        return cls.listed_in(Manifest.read(folder), folder, device, exact)

    @classmethod
    def listed_in(cls, manifest: Manifest, folder: Location, device: torch.device, exact: bool = False) -> "Bundle":
        if not has_model(manifest.model):
            raise missing_plugin(f"{folder} holds the model {manifest.model!r}", str(manifest.plugin))
        contents = manifest.read_files(folder, but=("weights.safetensors", "reranker.safetensors", *[INDEX] * exact))
        items, users = (pq.read_table(pa.BufferReader(contents[f"{name}.parquet"])) for name in ("items", "users"))
        item_ids, user_ids = (
            vocabulary_for(items["id"].combine_chunks()),
            HashedVocabulary(users["id"].combine_chunks()),
        )
        trending = items["trending" if "trending" in items.column_names else "clicks"].to_numpy()  # format 1 has none
        clicks, attributes = items["clicks"].to_numpy(), Attributes.from_files(contents, len(items))
        catalogue = Catalogue(
            item_ids, user_ids, clicks, manifest.shape, manifest.last_time, manifest.context, attributes, trending
        )
        recipe = Recipe.of(manifest.model, manifest.params, manifest.seed)
        model = recipe.build(manifest.shape)
        reranker = (
            Reranker(manifest.features, manifest.first_features, manifest.reorders) if manifest.features else None
        )
        try:
            manifest.load_into(model, folder, "weights.safetensors")
            if reranker is not None:
                manifest.load_into(reranker, folder, "reranker.safetensors")
        except (RuntimeError, KeyError):
            raise InputError(f"{folder}: the weights do not fit the settings in its manifest.") from None
        model.describe(catalogue)
        if reranker is not None:
            reranker.attach(model)
        if isinstance(model, Network):
            model.to(device)
        index = Index.from_bytes(contents[INDEX]) if INDEX in contents else None
        return cls(recipe, catalogue, model, reranker, manifest.exclude_seen, manifest.training, index)


def checksums(contents: dict[str, bytes]) -> dict[str, str]:
    return {content: hashlib.sha256(data).hexdigest() for content, data in contents.items()}


def copy_bundle(source: Location, target: Location) -> None:
    manifest = Manifest.read(source)
    manifest.write(target, manifest.read_files(source))


def find_bundle(path: "str | Location") -> Location:
    """The bundle that a path means: itself, or a run's `live/` or else `best/`."""
    folder = Location.of(path)
    for candidate in (folder, folder / "live", folder / "best"):
        if (candidate / MANIFEST).exists():
            return candidate
    if (folder / "config.json").exists():
        raise InputError(f"The run {folder} has not finished. Run its command again to resume it.")
    raise InputError(f"{folder} {'is not a run or a bundle' if folder.exists() else 'does not exist'}.")


def _safetensors(module: torch.nn.Module) -> bytes:
    return safetensors.torch.save({name: tensor.cpu().contiguous() for name, tensor in module.state_dict().items()})


def _parquet(**columns: Any) -> bytes:
    return parquet_bytes(pa.table(columns))
