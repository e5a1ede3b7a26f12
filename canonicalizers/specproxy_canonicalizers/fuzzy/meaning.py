"""Sentence embeddings from a small ONNX model: the `embeddings` extra."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
_FILES = ("onnx/model.onnx", "tokenizer.json")
# Held speculations are compared with each real call that misses, so their texts recur.
REMEMBERED_TEXTS = 256


class Meaning:
    """Compares texts by their embeddings.

    The model loads in the background on first use. Until then nothing is similar, so no call waits for it.
    """

    def __init__(self, model: str) -> None:
        self._model = model
        self._embed: Future[Callable[[str], Any]] = Future()
        self._start_once = threading.Lock()

    def load(self) -> "Future[Callable[[str], Any]]":
        """Start loading the model, once. The future gives the function that embeds a text."""
        if self._start_once.acquire(blocking=False):
            threading.Thread(target=self._load, name="embedding model", daemon=True).start()
        return self._embed

    def _load(self) -> None:
        try:
            self._embed.set_result(_embedder(self._model))
        except Exception as error:
            logging.getLogger("specproxy").warning("cannot load the model %s: %s", self._model, error)
            self._embed.set_exception(error)

    def similarity(self, text: str, other: str) -> float:
        """The cosine of the texts' embeddings, or 0 while the model is not loaded."""
        loading = self.load()
        if not loading.done() or loading.exception():
            return 0.0
        embed = loading.result()
        return float(embed(text) @ embed(other))


@cache
def meaning_of(model: str) -> Meaning:
    """The shared `Meaning` for a model.

    `model` is a Hugging Face repository or a folder, with `onnx/model.onnx` and `tokenizer.json`.
    """
    if not all(map(find_spec, ("onnxruntime", "tokenizers", "huggingface_hub"))):
        raise ValueError("matching by meaning needs an extra: in a clone, `uv tool install '.[embeddings]'`")
    return Meaning(model)


def _embedder(model: str) -> Callable[[str], Any]:
    import numpy
    import onnxruntime  # type: ignore[import-untyped]
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    folder = Path(model).expanduser()
    weights, vocabulary = (
        str(folder / name) if folder.is_dir() else hf_hub_download(model, name) for name in _FILES
    )
    tokenizer = Tokenizer.from_file(vocabulary)
    tokenizer.padding = None
    encode = tokenizer.compile().encode
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
    wanted = [each.name for each in session.get_inputs()]

    @lru_cache(REMEMBERED_TEXTS)
    def embed(text: str) -> Any:
        tokens = encode(text.encode(errors="replace").decode())
        inputs = {
            "input_ids": tokens.ids,
            "attention_mask": tokens.attention_mask,
            "token_type_ids": tokens.type_ids,
        }
        states = session.run(None, {name: numpy.array([inputs[name]], numpy.int64) for name in wanted})
        mean = states[0][0].mean(axis=0)
        return mean / numpy.linalg.norm(mean)

    return embed
