"""An ONNX sentence embedding, carried inside the model so that serving downloads nothing."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

import numpy as np

from decision.core.errors import DecisionError, InputError, missing_extra
from decision.providers.local.text import Floats

MAX_TOKENS = 128
_MAX_CHARS = 32 * MAX_TOKENS
_BATCH = 32
_LENGTH = 0.5  # Beside the n-grams, whose length is 1.


class Embedder:
    """Turns text into a vector of a fixed length: the mean of its first tokens' states."""

    def __init__(self, network: bytes, tokenizer: bytes) -> None:
        try:
            import onnxruntime
            import tokenizers
        except ImportError:
            raise missing_extra("a model with embeddings", "embeddings") from None
        self.network, self.tokenizer = network, tokenizer
        options = onnxruntime.SessionOptions()
        # Calls run side by side already, and a thread pool would not survive a fork.
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        self._session = onnxruntime.InferenceSession(network, options, ["CPUExecutionProvider"])
        self._inputs = [entry.name for entry in self._session.get_inputs()]
        self._encoder = _encoder(tokenizers, tokenizer.decode())

    @classmethod
    def fetch(cls, name: str) -> Self:
        """From a folder, or else from the Hugging Face model of that name."""
        network = _read(name, "onnx/model.onnx", "model.onnx")
        tokenizer = _read(name, "tokenizer.json")
        try:
            embedder = cls(network, tokenizer)
            embedder.embed("a trial")
        except DecisionError:
            raise
        except Exception as error:  # Both libraries raise direct subclasses of Exception.
            cause = " ".join(str(error).split())[:200]
            raise InputError(f"{name} is not a usable ONNX sentence embedding: {cause}") from None
        return embedder

    def embed(self, text: str) -> Floats:
        vector: Floats = self._run([self._tokens(text)])[0]
        return vector

    def embed_all(self, texts: Sequence[str], show: Callable[[int], None]) -> Floats:
        """`show` is told how many are done."""
        tokens = [self._tokens(text) for text in texts]
        # Batches of one length need no padding.
        by_length = defaultdict(list)
        for row, ids in enumerate(tokens):
            by_length[len(ids)].append(row)
        batches = [
            rows[start : start + _BATCH]
            for rows in by_length.values()
            for start in range(0, len(rows), _BATCH)
        ]
        vectors = np.empty((len(texts), len(self.embed(""))), np.float32)
        done = 0
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            results = pool.map(lambda rows: self._run([tokens[row] for row in rows]), batches)
            for rows, result in zip(batches, results, strict=True):
                vectors[rows] = result
                show(done := done + len(rows))
        return vectors

    def _tokens(self, text: str) -> list[int]:
        # The tokenizer refuses lone surrogates.
        return list(self._encoder.encode(text[:_MAX_CHARS].encode(errors="replace").decode()).ids)

    def _run(self, tokens: list[list[int]]) -> Floats:
        ids = np.array(tokens, np.int64)
        given = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }
        states = self._session.run(None, {name: given[name] for name in self._inputs})[0]
        pooled = states.mean(axis=1) if states.ndim == 3 else states
        lengths = np.linalg.norm(pooled, axis=1, keepdims=True).clip(1e-12)
        vectors: Floats = pooled * (_LENGTH / lengths)
        return vectors


def _encoder(tokenizers: Any, specification: str) -> Any:
    """Both of the library's interfaces, since litellm and others hold it below 1.0."""
    tokenizer = tokenizers.Tokenizer.from_str(specification)
    if hasattr(tokenizer, "compile"):
        tokenizer.padding, tokenizer.truncation = None, tokenizers.Truncation(MAX_TOKENS)
        return tokenizer.compile()
    tokenizer.no_padding()
    tokenizer.enable_truncation(MAX_TOKENS)
    return tokenizer


def _read(model: str, *names: str) -> bytes:
    """The first of these files that the model has."""
    try:
        from huggingface_hub import hf_hub_download
        from huggingface_hub.errors import EntryNotFoundError
    except ImportError:
        raise missing_extra("--embeddings", "embeddings") from None
    for name in names:
        try:
            path = Path(model, name) if Path(model).is_dir() else hf_hub_download(model, name)
            return Path(path).read_bytes()
        except (OSError, ValueError, EntryNotFoundError):
            continue
    raise InputError(
        f"cannot get {names[0]} of {model}: --embeddings takes a folder, or a Hugging Face model "
        "within reach, that has ONNX weights, such as Xenova/all-MiniLM-L6-v2"
    )
