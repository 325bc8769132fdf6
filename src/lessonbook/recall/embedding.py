"""Turns texts into unit vectors, or returns None if the model is unavailable. Nothing raises while an agent runs."""

import hashlib
import logging
import math
import os
import re
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lessonbook import forks
from lessonbook.defaults import DEFAULT_EMBEDDER
from lessonbook.errors import ModelError, UsageError
from lessonbook.recall import onnx_model
from lessonbook.text.words import STOP_WORDS

Vectors = NDArray[np.float32]
Encode = Callable[[list[str]], Any]

_DOWNLOAD_TIMEOUT_S = 120.0
_DOWNLOAD_RETRY_S = 600.0
_BATCH = 128
_FAILURES_BEFORE_COOLDOWN = 3
_COOLDOWN_S = 30.0
# Unrelated sentences. Their vectors identify a model, and show how alike it finds texts that share nothing.
_ENGLISH_PROBES = [
    "The glacier melted slowly during a warm decade",
    "Her violin needs two new strings",
    "Parliament voted against the fishing treaty",
    "Knead dough until it feels smooth",
    "Our goalkeeper broke his wrist",
    "Prime numbers never run out",
    "Medieval monks copied manuscripts by candlelight",
    "Cheap tyres wear quickly on gravel",
]
_CHINESE_PROBES = [
    "冰川在温暖的十年里慢慢融化",
    "她的小提琴需要两根新弦",
    "议会投票反对这项渔业条约",
    "我们的守门员手腕骨折了",
]
_LATIN_WORD = re.compile(r"[A-Za-z\xc0-\u024f]+")
_OTHER_LETTER = re.compile(r"[^\W\d_A-Za-z\xc0-\u024f]")
_FOREIGN_WORDS = frozenset(
    """
    el los las del una por para que mi cual como le les des du une est et pour dans mon je pas sur avec der das und ist
    nicht ein eine ich mit mein meine bitte wie il di che della sono uma não meu minha het een van niet mijn yang saya
    """.split()  # noqa: SIM905
)

_log = logging.getLogger("lessonbook")


def load_embedder(spec: str | os.PathLike[str] | Encode | None) -> Embedder | None:
    """The embedder for a model name, a folder or a callable. Nothing is loaded until a text needs it."""
    if spec is None:
        return None
    if callable(spec):
        return Embedder(getattr(spec, "__qualname__", type(spec).__qualname__), spec)
    if not isinstance(spec, str | os.PathLike):
        raise UsageError(f"embedder must be a model name, a folder, a callable or None, not {type(spec).__name__}.")
    name = os.fspath(spec)
    if Path(name).is_dir():
        if not onnx_model.find_files(name):
            raise UsageError(f"The embedder folder {name} must hold tokenizer.json and model.onnx or onnx/model.onnx.")
        return _shared(str(Path(name).resolve()))
    if not re.fullmatch(r"\w[\w.-]*(?:/\w[\w.-]*)?", name):
        raise UsageError(f'The embedder {name!r} is neither a folder nor a model name such as "{DEFAULT_EMBEDDER}".')
    return _shared(name)


@cache
def _shared(name: str) -> Embedder:
    return Embedder(name)


def unit(vectors: Vectors) -> Vectors:
    """Scales each row to length one. A row that is nearly zero becomes zero."""
    lengths = list(map(math.sqrt, np.vecdot(vectors, vectors).tolist()))
    if not math.isfinite(sum(lengths)):
        raise ModelError("it gave values that are not finite")
    return vectors * np.array([[1 / length if length > 1e-4 else 0] for length in lengths], np.float32)


def _reads_as_english(text: str) -> bool:
    latin = _LATIN_WORD.findall(text.lower())
    if not text.isascii() and len(_OTHER_LETTER.findall(text)) > 0.7 * len(latin):
        return False
    foreign = sum(word in _FOREIGN_WORDS or not word.isascii() for word in latin)
    return foreign < 2 or foreign <= sum(word in STOP_WORDS for word in latin)


def _checked(encode: Encode, texts: list[str], size: int | None = None) -> Vectors:
    vectors = np.asarray(encode(texts), dtype=np.float32)
    if vectors.ndim != 2 or len(vectors) != len(texts) or not vectors.size or size not in (None, vectors.shape[1]):
        raise ModelError(f"it gave shape {vectors.shape} for {len(texts)} texts, not one row of one size for each")
    return unit(vectors)


def _mean_similarity(vectors: Vectors) -> float:
    return float((vectors @ vectors.T)[np.triu_indices(len(vectors), 1)].mean())


@dataclass(frozen=True)
class _Model:
    encode: Encode
    fingerprint: str
    size: int
    english_only: bool
    common: Vectors | None
    """The direction that all its vectors share. It is removed, so that unrelated texts score near zero in any model."""

    @classmethod
    def probe(cls, name: str, encode: Encode) -> _Model:
        probes = _checked(encode, _ENGLISH_PROBES + _CHINESE_PROBES)
        english, chinese = np.split(probes, [len(_ENGLISH_PROBES)])
        # The positions of the largest coordinates survive a hosted model's jitter. A hash of the values would not.
        probe_hash = hashlib.sha256(f"{name} {english.argmax(axis=1).tolist()}".encode()).hexdigest()
        baseline = _mean_similarity(english)
        return cls(
            encode,
            fingerprint=f"{probes.shape[1]}-{probe_hash[:16]}",
            size=probes.shape[1],
            english_only=_mean_similarity(chinese) > baseline + 0.15 * (1 - baseline) + 1e-3,
            common=unit(english.mean(axis=0, keepdims=True)) if baseline > 0.2 else None,
        )

    def embed(self, texts: list[str]) -> Vectors:
        covered = [row for row, text in enumerate(texts) if text and (not self.english_only or _reads_as_english(text))]
        if 0 < len(covered) == len(texts) <= _BATCH:
            vectors = _checked(self.encode, texts, self.size)
        else:
            vectors = np.zeros((len(texts), self.size), dtype=np.float32)
            for start in range(0, len(covered), _BATCH):
                rows = covered[start : start + _BATCH]
                vectors[rows] = _checked(self.encode, [texts[row] for row in rows], self.size)
        return vectors if self.common is None else unit(vectors - vectors @ self.common.T @ self.common)


class Embedder:
    """A model that loads on first use. While it is missing or failing, its methods return None."""

    def __init__(self, name: str, encode: Encode | None = None) -> None:
        self.name = name
        self._encode = encode
        self._model: _Model | None = None
        self._warned = False
        self._failures = 0
        self._cooldown_until = 0.0
        self._reset_threading()
        forks.on_fork(self, in_child=Embedder._reset_threading)

    def fingerprint(self, *, wait: bool = False) -> str | None:
        """Returns a string that identifies the model's vectors. With `wait`, it waits for a first download."""
        model = self._loaded(wait)
        return model.fingerprint if model else None

    def embed(self, texts: list[str], *, wait: bool = False) -> Vectors | None:
        """A unit vector for each text, and zeros for a text in a language that the model does not cover."""
        model = self._loaded(wait)
        if model is None:
            return None
        try:
            vectors = model.embed(texts)
        except Exception as error:  # noqa: BLE001 - the user's code may raise anything
            self._failed(error)
            return None
        self._failures = 0
        return vectors

    def _reset_threading(self) -> None:
        self._lock = threading.Lock()
        self._download: threading.Thread | None = None
        self._download_began = 0.0

    def _loaded(self, wait: bool) -> _Model | None:
        if time.monotonic() < self._cooldown_until:
            return None
        if self._model is None:
            self._load()
        if self._model is None and wait and self._download:
            with forks.allowed():
                self._download.join(max(self._download_began + _DOWNLOAD_TIMEOUT_S - time.monotonic(), 0))
            if self._download.is_alive():
                self._warn("its download has not finished")
            self._load()
        return self._model

    def _load(self) -> None:
        with self._lock:
            if self._model or (self._download and self._download.is_alive()):
                return
            try:
                if self._encode:
                    self._model = _Model.probe(self.name, self._encode)
                elif files := onnx_model.find_files(self.name):
                    self._model = _Model.probe(self.name, onnx_model.OnnxModel(*files))
                elif not self._download or time.monotonic() > self._download_began + _DOWNLOAD_RETRY_S:
                    self._download_began = time.monotonic()
                    self._download = threading.Thread(target=self._fetch, name="lessonbook-download", daemon=True)
                    self._download.start()
            except Exception as error:  # noqa: BLE001 - the user's code, or a damaged model file
                self._failed(error)

    def _fetch(self) -> None:
        _log.info("Downloading the embedding model %s, once.", self.name)
        try:
            onnx_model.download(self.name)
        except Exception as error:  # noqa: BLE001 - the hub's client raises errors of several libraries
            advice = "allow access to Hugging Face, or give a model's folder as the embedder"
            self._warn(f"it could not be downloaded ({type(error).__name__}); {advice}")

    def _failed(self, error: Exception) -> None:
        # Only the type of a user's error is logged, as its message may quote a task or a key.
        self._warn(str(error) if isinstance(error, ModelError) else f"it raised {type(error).__name__}")
        self._failures += 1
        if self._failures >= _FAILURES_BEFORE_COOLDOWN:
            self._cooldown_until = time.monotonic() + _COOLDOWN_S

    def _warn(self, cause: str) -> None:
        if not self._warned:
            self._warned = True
            _log.warning("Lessons are matched by words alone until the embedder %s works: %s.", self.name, cause)
