"""A sentence model on ONNX Runtime, from a folder or the Hugging Face Hub."""

import os
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lessonbook.errors import ModelError
from lessonbook.forks import held_off

_TOKENIZER = "tokenizer.json"
_WEIGHTS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx")
_MAX_TOKENS = 128
_HUB_TIMEOUT_S = 5.0


def find_files(name: str) -> tuple[str, str] | None:
    """The tokenizer and the weights, if they are on this machine. Never touches the network."""
    tokenizer = _on_disk(name, _TOKENIZER)
    weights = next(filter(None, (_on_disk(name, file) for file in _WEIGHTS)), None)
    return (tokenizer, weights) if tokenizer and weights else None


def _on_disk(name: str, file: str) -> str | None:
    if Path(name).is_dir():
        return str(Path(name, file)) if Path(name, file).is_file() else None
    from huggingface_hub import try_to_load_from_cache

    path = try_to_load_from_cache(name, file)
    return path if isinstance(path, str) else None


def download(name: str) -> None:
    with held_off():  # The first request imports the rest of the hub's client.
        from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url
        from huggingface_hub.errors import RemoteEntryNotFoundError

        # A download tries again for minutes where there is no network, and somebody may be waiting for it.
        get_hf_file_metadata(hf_hub_url(name, _TOKENIZER), timeout=_HUB_TIMEOUT_S)
    hf_hub_download(name, _TOKENIZER)
    for file in _WEIGHTS:
        try:
            hf_hub_download(name, file)
        except RemoteEntryNotFoundError:
            continue
        return
    raise ModelError(f"{name} has no ONNX weights; choose a model with one of {', '.join(_WEIGHTS)}")


class OnnxModel:
    """Texts in, mean-pooled vectors out."""

    def __init__(self, tokenizer: str, weights: str) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime
        from tokenizers import Tokenizer, Truncation

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        # With no thread pool the session survives a fork, and leaves the cores to the host.
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        self._session = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
        self._inputs = [entry.name for entry in self._session.get_inputs()]
        editable = Tokenizer.from_file(tokenizer)
        editable.truncation, editable.padding = Truncation(max_length=_MAX_TOKENS), None
        self._tokenizer = editable.compile()

    def __call__(self, texts: list[str]) -> NDArray[np.float32]:
        # One at a time: int8 scales are set for a whole batch, so a vector would depend on its neighbours.
        return np.stack([self._embed(text) for text in texts])

    def _embed(self, text: str) -> NDArray[np.float32]:
        ids = np.array([self._tokenizer.encode(text).ids], dtype=np.int64)
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        output: NDArray[np.float32] = self._session.run(None, {name: feed[name] for name in self._inputs})[0][0]
        return output.mean(axis=0) if output.ndim == 2 else output
