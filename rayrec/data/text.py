"""From items' attributes to vectors, by their words or by a Sentence Transformers model."""

import itertools
import json
import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import safetensors.numpy

from rayrec.errors import InputError

Kind = Literal["text", "category", "number"]
WORDS = "words"
UNIT = 127  # the length of a direction, which is kept in bytes
WIDTH, LARGE_CATALOGUE = 512, 200_000  # a larger one gets half the width, to spare a replica's memory
HASHES, MAX_TOKENS = 2**30, 40_000
MAX_FITTED_ITEMS, ITEMS_PER_CHUNK, MAX_CHARACTERS = 50_000, 20_000, 400
WEIGHTS: dict[Kind, float] = {"text": 1.0, "category": 0.35, "number": 0.2}
LEVELS = 16  # that a number falls into, by quantile
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"  # Thai to Hangul
# Indic scripts write vowels as marks, which `\w` lacks.
WORD = re.compile(rf"[{UNSPACED}]|(?:[^\W_{UNSPACED}]|[\u0900-\u0dff])+")


@dataclass(frozen=True)
class AttributeEncoder:
    """TF-IDF of each attribute's tokens, cut down by SVD. A language model, if one is named, reads the texts too."""

    kinds: dict[str, Kind]  # of the attributes that it reads
    language_model: str | None
    edges: dict[str, list[float]]  # between each number's levels
    tokens: np.ndarray  # the hashes of those that several items have
    idf: np.ndarray
    projection: np.ndarray  # [tokens, width]

    @classmethod
    def fit(cls, columns: Mapping[str, pa.Array], kinds: dict[str, Kind], text_encoder: str) -> "AttributeEncoder":
        from sklearn.utils.extmath import randomized_svd  # a server that adds no item is spared this import

        count = len(columns[next(iter(kinds))])
        rows = np.sort(np.random.default_rng(0).permutation(count)[:MAX_FITTED_ITEMS])
        sample = {name: columns[name].take(rows) for name in kinds}
        edges = {name: _edges(sample[name]) for name, kind in kinds.items() if kind == "number"}
        nothing = np.zeros(0)
        encoder = cls(kinds, None if text_encoder == WORDS else text_encoder, edges, nothing, nothing, nothing)
        hashed = encoder._hashed(sample)
        tokens, items = np.unique(np.concatenate([counts.indices for counts in hashed]), return_counts=True)
        commonest = np.sort(np.argsort(-items, kind="stable")[: min(np.count_nonzero(items > 1), MAX_TOKENS)])
        if not len(commonest):
            return encoder
        idf = np.log1p(2 * len(rows) / items[commonest], dtype=np.float32)
        encoder = replace(encoder, tokens=tokens[commonest], idf=idf)
        matrix = encoder._weighted(hashed)
        width = WIDTH if count <= LARGE_CATALOGUE else WIDTH // 2
        _, strengths, axes = randomized_svd(matrix, min(width, *matrix.shape), n_iter=2, random_state=0)
        is_used = strengths > 1e-3 * strengths[0]
        # Half whitened, so that the broadest themes do not drown the others.
        projection = axes[is_used].T * np.sqrt(strengths[0] / strengths[is_used])
        return replace(encoder, projection=np.ascontiguousarray(projection, np.float16))

    def encode(self, columns: Mapping[str, pa.Array]) -> np.ndarray:
        """Directions [items, width] in bytes; zeros for an item with nothing that the encoder knows."""
        count, projection = len(columns[next(iter(self.kinds))]), self.projection.astype(np.float32)
        chunks = []
        for start in range(0, count, ITEMS_PER_CHUNK):
            chunk = {name: columns[name][start : start + ITEMS_PER_CHUNK] for name in self.kinds}
            vectors = _unit(self._weighted(self._hashed(chunk)) @ projection)
            if self.language_model:
                vectors = _unit(np.hstack([vectors, self._sentences(chunk)]))
            chunks.append(np.rint(vectors * UNIT).astype(np.int8))
        return np.concatenate(chunks)

    def to_bytes(self) -> bytes:
        settings = json.dumps([self.kinds, self.language_model, self.edges]).encode()
        arrays = {"tokens": self.tokens, "idf": self.idf, "projection": self.projection}
        return safetensors.numpy.save(arrays | {"settings": np.frombuffer(settings, np.uint8)})

    @classmethod
    def from_bytes(cls, content: bytes) -> "AttributeEncoder":
        arrays = safetensors.numpy.load(content)
        kinds, language_model, edges = json.loads(arrays.pop("settings").tobytes())
        return cls(kinds, language_model, edges, **arrays)

    def _hashed(self, columns: Mapping[str, pa.Array]) -> list[Any]:
        """For each attribute, a sparse matrix of its tokens' counts."""
        from sklearn.feature_extraction import FeatureHasher

        hasher = FeatureHasher(HASHES, input_type="string", alternate_sign=False, dtype=np.float32)
        return [hasher.transform(self._tokens(name, one) for one in columns[name].to_pylist()) for name in self.kinds]

    def _tokens(self, name: str, value: Any) -> list[str]:
        if value is None:
            return []
        if self.kinds[name] == "number":  # near values share their coarser levels
            level = int(np.searchsorted(self.edges[name], value))
            return [f"{name}/{size}={(level + shift) // size}" for size, shift in ((2, 0), (3, 1), (4, 0), (5, 2))]
        if self.kinds[name] == "category":
            return [f"{name}={label}" for label in labels_in(value)]
        return list(_text_tokens(value[:MAX_CHARACTERS]))

    def _weighted(self, hashed: list[Any]) -> Any:
        """Each attribute counts by its kind, however many tokens it has."""
        from scipy.sparse import csr_array
        from sklearn.preprocessing import normalize

        def weighted(counts: Any, kind: Kind) -> Any:
            places = self.tokens.searchsorted(counts.indices).clip(max=len(self.tokens) - 1)
            values = np.sqrt(counts.data) * self.idf[places] * (self.tokens[places] == counts.indices)
            return (
                normalize(csr_array((values, places, counts.indptr), (counts.shape[0], len(self.tokens))))
                * WEIGHTS[kind]
            )

        return sum(map(weighted, hashed, self.kinds.values()))

    def _sentences(self, columns: Mapping[str, pa.Array]) -> np.ndarray:
        texts = [columns[name].to_pylist() for name, kind in self.kinds.items() if kind != "number"]
        if not texts:
            raise InputError("data.text_encoder needs an attribute that is text or a category.")
        sentences = [". ".join(filter(None, parts)) for parts in zip(*texts, strict=True)]
        vectors = _language_model(self.language_model).encode(sentences, normalize_embeddings=True)
        return vectors * np.array(list(map(bool, sentences)))[:, None]


def folded(text: str) -> str:
    """Text without the differences of case, width and outer spaces."""
    return unicodedata.normalize("NFKC", text).casefold().strip()


def labels_in(category: str) -> list[str]:
    """`Makeup|Nails` is in both."""
    return [label for label in map(folded, category.split("|")) if label]


def _text_tokens(text: str) -> Iterator[str]:
    """Words, their pairs and their character 4-grams. In a script with no spaces, each character is a word."""
    words = WORD.findall(folded(text))
    yield from map(" ".join, itertools.pairwise(words))
    yield from itertools.chain.from_iterable(map(_word_tokens, words))


@lru_cache(100_000)
def _word_tokens(word: str) -> tuple[str, ...]:
    marked = f"<{word}>"
    return marked, *(marked[start : start + 4] for start in range(len(marked) - 3))


def _edges(numbers: pa.Array) -> list[float]:
    known = numbers.drop_null().to_numpy()
    return np.quantile(known, np.linspace(0, 1, LEVELS + 1)[1:-1]).tolist() if len(known) else []


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-9)


@cache
def _language_model(name: str) -> Any:
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError:
        raise InputError(f"data.text_encoder={name} needs an extra: pip install 'rayrec[text]'.") from None
    try:
        return SentenceTransformer(name)
    except (OSError, ValueError) as error:
        raise InputError(f"data.text_encoder: cannot load {name}. {str(error).splitlines()[0]}") from None
